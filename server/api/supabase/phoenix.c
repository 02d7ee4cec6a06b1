#include "api/supabase/phoenix.h"

#include "base/json_writer.h"
#include "base/quote.h"
#include "base/text.h"
#include "base/utf8.h"

enum { MAX_NAME_BYTES = 4096 };

enum { JOIN_REF, REF, TOPIC, EVENT, PAYLOAD, FIELD_COUNT };

static const char *const field_names[FIELD_COUNT] = {"join_ref", "ref", "topic", "event",
                                                     "payload"};

static bool refuse_shape(struct error *err)
{
    return error_set(err, ERR_BAD_MESSAGE, "use a Supabase client, or /live/v1",
                     "the message is not [join_ref, ref, topic, event, payload], or an object of "
                     "those, with names of at most %d bytes",
                     MAX_NAME_BYTES);
}

static const char *quoted(struct arena *arena, const char *text, size_t len)
{
    struct buf json = {0};
    quote_json(&json, text, len);
    return arena_take(arena, &json);
}

static const char *ref_as_json(struct arena *arena, const json_t *ref)
{
    if (json_is_string(ref))
        return quoted(arena, json_string_value(ref), json_string_length(ref));
    return json_is_number(ref) ? arena_printf(arena, "%.17g", json_number_value(ref)) : "null";
}

static struct json_span find_payload(struct json_span raw)
{
    if (*raw.at != '[')
        return json_span_member(raw, "payload");
    struct json_cursor items = json_span_enter(raw);
    struct json_span item;
    for (int field = 0; json_cursor_next_item(&items, &item); field++)
        if (field == PAYLOAD)
            return item;
    return json_span_of("");
}

static bool parse_text(struct phoenix_message *message, struct json_span raw, struct error *err)
{
    const json_t *fields[FIELD_COUNT];
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        fields[i] = json_is_array(message->json) ? json_array_get(message->json, i)
                                                 : json_object_get(message->json, field_names[i]);
        if (json_string_length(fields[i]) > MAX_NAME_BYTES)
            return refuse_shape(err);
    }
    message->address = (struct phoenix_address){ref_as_json(&message->arena, fields[JOIN_REF]),
                                                ref_as_json(&message->arena, fields[REF]),
                                                json_string_value(fields[TOPIC])};
    message->event = json_string_value(fields[EVENT]);
    message->payload = fields[PAYLOAD];
    message->raw_payload = find_payload(raw);
    return (message->address.topic && message->event) || refuse_shape(err);
}

/*
 * The kind, five lengths and an encoding, one byte each; then the refs, the topic, the event, the
 * meta and the body.
 */
static bool parse_binary(struct phoenix_message *message, const char *data, size_t len,
                         struct error *err)
{
    enum { BROADCAST_PUSH = 3, META = EVENT + 1, ENCODING_AT = 6, HEADER_BYTES = 7 };
    if (len < HEADER_BYTES || data[0] != BROADCAST_PUSH)
        return refuse_shape(err);

    struct json_span fields[META + 1];
    size_t at = HEADER_BYTES;
    for (size_t i = 0; i <= META; i++) {
        size_t field_len = (unsigned char)data[1 + i];
        if (field_len > len - at || !utf8_is_valid(data + at, field_len) ||
            memchr(data + at, '\0', field_len))
            return refuse_shape(err);
        fields[i] = (struct json_span){data + at, field_len};
        at += field_len;
    }

    struct arena *arena = &message->arena;
    message->address = (struct phoenix_address){
        fields[JOIN_REF].len ? quoted(arena, fields[JOIN_REF].at, fields[JOIN_REF].len) : "null",
        fields[REF].len ? quoted(arena, fields[REF].at, fields[REF].len) : "null",
        arena_strndup(arena, fields[TOPIC].at, fields[TOPIC].len)};
    message->event = "broadcast";
    message->raw_payload = (struct json_span){data + at, len - at};
    message->binary.event = arena_strndup(arena, fields[EVENT].at, fields[EVENT].len);
    message->binary.meta = fields[META];
    message->binary.is_json = data[ENCODING_AT] != 0;
    return true;
}

bool phoenix_parse(struct phoenix_message *message, const char *data, size_t len, bool binary,
                   long max_nesting, struct error *err)
{
    *message = (struct phoenix_message){0};
    if (binary)
        return parse_binary(message, data, len, err);
    message->json = message_parse(data, len, max_nesting, err);
    return message->json && parse_text(message, message_span(data, len), err);
}

void phoenix_message_fini(struct phoenix_message *message)
{
    json_decref(message->json);
    arena_fini(&message->arena);
}

const char *phoenix_channel_name(const char *topic)
{
    static const char prefix[] = "realtime:";
    return text_starts_with(topic, prefix) ? topic + strlen(prefix) : topic;
}

void phoenix_begin(struct buf *out, enum phoenix_version version,
                   const struct phoenix_address *address, const char *event)
{
    bool is_named = version == PHOENIX_V1;
    if (is_named)
        json_begin_object(out, NULL);
    else
        json_begin_array(out, NULL);

    json_put_raw(out, is_named ? field_names[JOIN_REF] : NULL, address->join_ref);
    json_put_raw(out, is_named ? field_names[REF] : NULL, address->ref);
    json_put_text(out, is_named ? field_names[TOPIC] : NULL, address->topic);
    json_put_text(out, is_named ? field_names[EVENT] : NULL, event);
    if (is_named)
        json_put_name(out, field_names[PAYLOAD]);
}

void phoenix_end(struct buf *out, enum phoenix_version version)
{
    buf_add_char(out, version == PHOENIX_V1 ? '}' : ']');
}
