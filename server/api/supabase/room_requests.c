#include "api/supabase/room_requests.h"

#include "api/rooms.h"

#include <strings.h>

static bool is_word(const json_t *json, const char *word)
{
    return json_is_string(json) && strcasecmp(json_string_value(json), word) == 0;
}

static bool flag_of(const json_t *object, const char *name)
{
    const json_t *flag = json_object_get(object, name);
    return json_is_true(flag) || is_word(flag, "true");
}

/* Taking a mistyped value for false would put the client's messages in the public room. */
static bool parse_private(bool *is_private, const json_t *config, struct error *err)
{
    const json_t *flag = json_object_get(config, "private");
    *is_private = flag_of(config, "private");
    return *is_private || message_lacks(config, "private") || json_is_false(flag) ||
           is_word(flag, "false") ||
           error_set(err, ERR_BAD_MESSAGE, "write true or false", "\"private\" is not a boolean");
}

static const char *presence_key_of(struct arena *arena, const json_t *key)
{
    if (json_is_number(key))
        return arena_printf(arena, "%.17g", json_number_value(key));
    if (json_is_boolean(key))
        return json_is_true(key) ? "true" : "false";
    return json_string_length(key) ? json_string_value(key) : NULL;
}

bool room_config_parse(struct room_config *config, struct phoenix_message *join, struct error *err)
{
    const json_t *json = json_object_get(join->payload, "config");
    const json_t *broadcast = json_object_get(json, "broadcast");
    const json_t *presence = json_object_get(json, "presence");
    const char *name = phoenix_channel_name(join->address.topic);
    *config = (struct room_config){
        .options = {.room.topic = name == join->address.topic ? "" : name,
                    .hears_self = flag_of(broadcast, "self"),
                    .wants_presence = flag_of(presence, "enabled"),
                    .presence_key =
                        presence_key_of(&join->arena, json_object_get(presence, "key"))},
        .wants_acks = flag_of(broadcast, "ack"),
        .wants_ready_notice = flag_of(broadcast, "replication_ready"),
    };

    return parse_private(&config->options.room.is_private, json, err) &&
           presence_key_check(config->options.presence_key, err) &&
           replay_parse(&config->options, broadcast, err);
}

static bool parse_binary_push(struct broadcast *broadcast, const struct phoenix_message *push,
                              long max_nesting, struct error *err)
{
    *broadcast =
        (struct broadcast){push->binary.event, push->binary.is_json ? BODY_JSON : BODY_BYTES,
                           .body = push->raw_payload};
    return !push->binary.is_json || message_check_value(&broadcast->body, max_nesting, err);
}

bool room_broadcast_parse(struct broadcast *broadcast, const struct phoenix_message *push,
                          long max_nesting, struct error *err)
{
    if (push->binary.event)
        return parse_binary_push(broadcast, push, max_nesting, err);

    *broadcast = (struct broadcast){message_text(push->payload, "event"), BODY_ENVELOPE,
                                    .body = push->raw_payload};
    if (!broadcast->event || !broadcast->body.len)
        return error_set(err, ERR_BAD_MESSAGE, "send {type: 'broadcast', event, payload}",
                         "a broadcast needs an \"event\" that is a string");
    return !json_object_get(push->payload, "ids") ||
           error_set(err, ERR_BAD_MESSAGE, "put it inside \"payload\"",
                     "clients would take a broadcast with \"ids\" for a row change");
}

bool room_presence_parse(struct json_span *state, const struct phoenix_message *push,
                         struct error *err)
{
    const json_t *event = json_object_get(push->payload, "event");
    *state = (struct json_span){0};
    if (is_word(event, "untrack"))
        return true;
    if (!is_word(event, "track"))
        return error_set(err, ERR_BAD_MESSAGE, NULL, "a presence event is track or untrack");

    *state = message_lacks(push->payload, "payload")
                 ? json_span_of("{}")
                 : json_span_member(push->raw_payload, "payload");
    return (state->len && *state->at == '{') || error_set(err, ERR_BAD_MESSAGE, "track an object",
                                                          "Presence track payload must be a map");
}
