#include "feed/events.h"

#include "base/quote.h"
#include "feed/encoding.h"

#include <assert.h>

void events_begin(struct events *events, const struct group *group)
{
    events->group = *group;
    events->open = false;
    buf_truncate(&events->group_text, 0);
}

/* Most transactions are about other tables, so this waits for the first event. */
static void spell_group(struct events *events)
{
    struct buf *text = &events->group_text;
    buf_add_str(text, "\"txId\":");
    if (events->group.transaction_id)
        buf_add_uint(text, events->group.transaction_id);
    else
        buf_add_str(text, "null");
    buf_add_str(text, ",\"lsn\":");
    buf_add_uint(text, events->group.lsn);
    buf_add_str(text, ",\"ts_ms\":");
    buf_add_uint(text, events->group.time_ms);
    buf_add_str(text, "},\"position\":\"");
    position_add_prefix(text, &events->group.position);
}

static void add_ending(struct events *events, uint64_t index)
{
    if (!events->group_text.len)
        spell_group(events);
    buf_add(events->out, events->group_text.data, events->group_text.len);
    position_add_index(events->out, index);
    buf_add_str(events->out, "\"}\n");
    if (events->raw)
        encoding_mend_last_line(events->out);
}

static uint64_t index_of(const struct event *event)
{
    return event->change * SLOTS_PER_CHANGE + event->slot;
}

static int compare_with_delivered(const struct events *events, uint64_t index)
{
    struct position position = events->group.position;
    position.index = index;
    return position_compare(&position, &events->delivered);
}

static void announce(struct events *events, const struct event *event)
{
    struct event schema = *event;
    schema.slot = SLOT_SCHEMA;
    int order = compare_with_delivered(events, index_of(&schema));
    if (order >= 0)
        *event->announced = event->shape->digest;
    if (order <= 0)
        return;
    buf_add_str(events->out, "{\"op\":\"schema\",\"columns\":");
    buf_add_str(events->out, event->shape->columns_json);
    event_close(events, &schema);
}

bool event_open(struct events *events, const struct event *event)
{
    /* A consumer that stopped after a transaction's last change still needs its commit. */
    events->open = compare_with_delivered(events, INDEX_CHUNK_END - 1) > 0;
    if (compare_with_delivered(events, index_of(event)) <= 0)
        return false;
    if (*event->announced != event->shape->digest)
        announce(events, event);
    char start[] = "{\"op\":\"?\",\"key\":";
    *strchr(start, '?') = event->op;
    buf_add_str(events->out, start);
    return true;
}

void event_close(struct events *events, const struct event *event)
{
    buf_add(events->out, event->shape->source.data, event->shape->source.len);
    buf_add_char(events->out, ',');
    add_ending(events, index_of(event));
}

void events_add_truncate(struct events *events, const struct event *event)
{
    if (!event_open(events, event))
        return;
    buf_add_str(events->out, "null,\"before\":null,\"after\":null");
    event_close(events, event);
}

void events_commit(struct events *events, uint64_t index, const char *members)
{
    if (!events->open)
        return;
    struct buf *out = events->out;
    buf_add_str(out, "{\"op\":\"commit\",\"feed\":");
    quote_json_str(out, events->feed);
    if (events->has_history) {
        buf_add_str(out, ",\"previous\":\"");
        position_add(out, &events->delivered);
        buf_add_char(out, '"');
    }
    buf_add_str(out, members);
    buf_add_str(out, ",\"source\":{");
    add_ending(events, index);
    events->delivered = events->group.position;
    events->delivered.index = index;
    events->has_history = true;
    events->open = false;
}

void events_fini(struct events *events)
{
    buf_fini(&events->group_text);
}

void events_add_json(struct buf *out, const char *json, size_t len)
{
    buf_add(out, json, len);
    for (char *at = out->data + out->len - len; *(at += strcspn(at, "\r\n"));)
        *at = ' ';
}

void events_add_texts(struct buf *out, const char *image, const char *texts, size_t len)
{
    if (!texts)
        return;
    buf_printf(out, ",\"%s_text\":", image);
    buf_add(out, texts, len);
}

void events_add_unavailable(struct buf *out, struct json_span name, size_t *count)
{
    assert(!*count || out->data[out->len - 1] == ']');
    if ((*count)++)
        out->data[out->len - 1] = ',';
    else
        buf_add_str(out, ",\"unavailable\":[");
    buf_add(out, name.at, name.len);
    buf_add_char(out, ']');
}
