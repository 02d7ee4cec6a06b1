#include "api/supabase/room_messages.h"

#include "base/json_writer.h"

#include <inttypes.h>
#include <stdio.h>

/* Broadcasts */

static void add_meta(struct buf *out, const char *name, const struct broadcast *broadcast)
{
    if (!broadcast->id)
        return;
    json_begin_object(out, name);
    json_put_text(out, "id", broadcast->id);
    if (broadcast->is_replayed)
        json_put_bool(out, "replayed", true);
    json_end_object(out);
}

void room_add_envelope(struct buf *out, const struct broadcast *broadcast)
{
    if (broadcast->kind == BODY_ENVELOPE) {
        json_put_raw_len(out, NULL, broadcast->body.at, broadcast->body.len);
        return;
    }
    json_begin_object(out, NULL);
    json_put_text(out, "type", "broadcast");
    json_put_text(out, "event", broadcast->event);
    json_put_raw_len(out, "payload", broadcast->body.at, broadcast->body.len);
    add_meta(out, "meta", broadcast);
    json_end_object(out);
}

/* The kind, three lengths and the encoding, one byte each; then the topic, event, meta and body. */
static bool add_binary_frame(struct buf *out, const char *topic, const struct broadcast *broadcast)
{
    enum { USER_BROADCAST = 4 };
    struct buf meta = {0};
    add_meta(&meta, NULL, broadcast);
    size_t topic_len = strlen(topic), event_len = strlen(broadcast->event);
    bool fits = topic_len <= UINT8_MAX && event_len <= UINT8_MAX && meta.len <= UINT8_MAX;

    if (fits) {
        const unsigned char header[] = {USER_BROADCAST, topic_len, event_len, meta.len,
                                        broadcast->kind == BODY_JSON};
        buf_add(out, header, sizeof header);
        buf_add_str(out, topic);
        buf_add_str(out, broadcast->event);
        buf_add_str(out, buf_str(&meta));
        buf_add(out, broadcast->body.at, broadcast->body.len);
    }
    buf_fini(&meta);
    return fits;
}

/* Swift's client drops a binary frame's meta, so JSON that has some goes as text. */
void room_encode_broadcast(struct encoding *out, enum phoenix_version version, const char *topic,
                           const struct broadcast *broadcast)
{
    bool prefers_binary =
        broadcast->kind == BODY_BYTES || (broadcast->kind == BODY_JSON && !broadcast->id);
    out->is_binary =
        version == PHOENIX_V2 && prefers_binary && add_binary_frame(&out->bytes, topic, broadcast);
    if (out->is_binary || broadcast->kind == BODY_BYTES)
        return;

    phoenix_begin(&out->bytes, version, &(struct phoenix_address){"null", "null", topic},
                  "broadcast");
    room_add_envelope(&out->bytes, broadcast);
    phoenix_end(&out->bytes, version);
}

/* Presence */

/* What clients call a meta: one entry under a key. */
struct meta {
    const struct presence_entry *entry, *previous;
    size_t position;
};

static int compare_metas(const void *left, const void *right)
{
    const struct meta *a = left, *b = right;
    int order = strcmp(a->entry->key, b->entry->key);
    return order ? order : (a->position > b->position) - (a->position < b->position);
}

static void put_ref(struct buf *out, const char *name, const struct presence_entry *entry)
{
    char ref[sizeof "0123456789abcdef-0123456789abcdef"];
    snprintf(ref, sizeof ref, "%" PRIx64 "-%" PRIx64, entry->id.instance, entry->version);
    json_put_text(out, name, ref);
}

/* Clients match entries by these members, so a user's own must not pass for them. */
static bool is_ref_name(struct json_span name)
{
    if (!memchr(name.at, '\\', name.len))
        return json_span_is(name, "phx_ref") || json_span_is(name, "phx_ref_prev");

    struct buf text = {0};
    bool is_ref = json_span_decode(&text, name) && (strcmp(buf_str(&text), "phx_ref") == 0 ||
                                                    strcmp(buf_str(&text), "phx_ref_prev") == 0);
    buf_fini(&text);
    return is_ref;
}

static void put_meta(struct buf *out, const struct meta *meta)
{
    json_begin_object(out, NULL);
    struct json_cursor members = json_span_enter(json_span_of(meta->entry->state));
    struct json_span name, value;
    while (json_cursor_next_member(&members, &name, &value))
        if (!is_ref_name(name))
            json_put_raw_len(out, NULL, name.at, (size_t)(value.at + value.len - name.at));

    put_ref(out, "phx_ref", meta->entry);
    if (meta->previous)
        put_ref(out, "phx_ref_prev", meta->previous);
    json_end_object(out);
}

static void put_by_key(struct buf *out, const char *name, const presence_changes *changes,
                       bool joins)
{
    VEC(struct meta) metas = {0};
    VEC_EACH (change, changes) {
        struct meta meta = {joins ? change->after : change->before, joins ? change->before : NULL,
                            metas.count};
        if (meta.entry)
            VEC_PUSH(&metas, meta);
    }
    VEC_SORT(&metas, compare_metas);

    json_begin_object(out, name);
    for (size_t i = 0; i < metas.count;) {
        const char *key = metas.items[i].entry->key;
        json_begin_object(out, key);
        json_begin_array(out, "metas");
        for (; i < metas.count && strcmp(metas.items[i].entry->key, key) == 0; i++)
            put_meta(out, &metas.items[i]);
        json_end_array(out);
        json_end_object(out);
    }
    json_end_object(out);
    VEC_FINI(&metas);
}

void room_add_presence(struct buf *out, const presence_changes *changes, bool is_whole)
{
    if (is_whole) {
        put_by_key(out, NULL, changes, true);
        return;
    }
    json_begin_object(out, NULL);
    put_by_key(out, "joins", changes, true);
    put_by_key(out, "leaves", changes, false);
    json_end_object(out);
}
