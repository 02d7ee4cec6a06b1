#include "api/supabase/phoenix.h"

#include "base/quote.h"
#include "base/utf8.h"

enum { MAX_NAME_BYTES = 4096 };

enum { JOIN_REF, REF, TOPIC, EVENT, PAYLOAD, FIELD_COUNT };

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

static bool parse_text(struct phoenix_message *message, struct error *err)
{
    static const char *const names[FIELD_COUNT] = {"join_ref", "ref", "topic", "event", "payload"};
    const json_t *fields[FIELD_COUNT];
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        fields[i] = json_is_array(message->json) ? json_array_get(message->json, i)
                                                 : json_object_get(message->json, names[i]);
        if (json_string_length(fields[i]) > MAX_NAME_BYTES)
            return refuse_shape(err);
    }
    message->address = (struct phoenix_address){ref_as_json(&message->arena, fields[JOIN_REF]),
                                                ref_as_json(&message->arena, fields[REF]),
                                                json_string_value(fields[TOPIC])};
    message->event = json_string_value(fields[EVENT]);
    message->payload = fields[PAYLOAD];
    return (message->address.topic && message->event) || refuse_shape(err);
}

/* The kind, five lengths and an encoding, one byte each; then the refs, the topic and the rest. */
static bool parse_binary(struct phoenix_message *message, const char *data, size_t len,
                         struct error *err)
{
    enum { BROADCAST_PUSH = 3, HEADER_BYTES = 7 };
    if (len < HEADER_BYTES || data[0] != BROADCAST_PUSH)
        return refuse_shape(err);
    const char *fields[TOPIC + 1];
    size_t at = HEADER_BYTES;
    for (size_t i = 0; i <= TOPIC; i++) {
        size_t field_len = (unsigned char)data[1 + i];
        if (field_len > len - at || !utf8_is_valid(data + at, field_len))
            return refuse_shape(err);
        fields[i] = i == TOPIC ? arena_strndup(&message->arena, data + at, field_len)
                               : quoted(&message->arena, data + at, field_len);
        at += field_len;
    }
    message->address = (struct phoenix_address){fields[JOIN_REF], fields[REF], fields[TOPIC]};
    message->event = "broadcast";
    return true;
}

bool phoenix_parse(struct phoenix_message *message, const char *data, size_t len, bool binary,
                   long max_nesting, struct error *err)
{
    *message = (struct phoenix_message){0};
    if (binary)
        return parse_binary(message, data, len, err);
    message->json = message_parse(data, len, max_nesting, err);
    return message->json && parse_text(message, err);
}

void phoenix_message_fini(struct phoenix_message *message)
{
    json_decref(message->json);
    arena_fini(&message->arena);
}

void phoenix_begin(struct buf *out, enum phoenix_version version,
                   const struct phoenix_address *address, const char *event)
{
    static const char *const leads[][FIELD_COUNT] = {
        [PHOENIX_V1] = {"{\"join_ref\":", ",\"ref\":", ",\"topic\":", ",\"event\":",
                        ",\"payload\":"},
        [PHOENIX_V2] = {"[", ",", ",", ",", ","},
    };
    const char *const *lead = leads[version];
    buf_add_str(out, lead[JOIN_REF]);
    buf_add_str(out, address->join_ref);
    buf_add_str(out, lead[REF]);
    buf_add_str(out, address->ref);
    buf_add_str(out, lead[TOPIC]);
    quote_json_str(out, address->topic);
    buf_add_str(out, lead[EVENT]);
    quote_json_str(out, event);
    buf_add_str(out, lead[PAYLOAD]);
}

void phoenix_end(struct buf *out, enum phoenix_version version)
{
    buf_add_char(out, version == PHOENIX_V1 ? '}' : ']');
}
