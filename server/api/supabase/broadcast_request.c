#include "api/supabase/broadcast_request.h"

#include "api/message.h"
#include "api/supabase/room_messages.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "base/utf8.h"

#include <strings.h>

/* A batch */

/* They go out as text, which an envelope does. */
static bool parse_batch_message(struct addressed_broadcast *message, struct arena *arena,
                                const json_t *json, struct json_span raw, struct error *err)
{
    const char *topic = message_text(json, "topic");
    const json_t *is_private = json_object_get(json, "private");
    struct broadcast inner = {message_text(json, "event"), BODY_JSON,
                              json_span_member(raw, "payload"), .id = message_text(json, "id")};
    if (!topic || !*topic || !inner.event || !*inner.event || !inner.body.len ||
        *inner.body.at != '{' || !(json_is_boolean(is_private) || message_lacks(json, "private")))
        return error_set(err, ERR_BAD_MESSAGE, "write {topic, event, payload, private}",
                         "each message needs a topic, an event, and a payload that is an object");

    struct buf envelope = {0};
    room_add_envelope(&envelope, &inner);
    *message = (struct addressed_broadcast){
        {arena_strdup(arena, topic), json_is_true(is_private)},
        {arena_strdup(arena, inner.event), BODY_ENVELOPE,
         json_span_of(arena_take(arena, &envelope)),
         .id = inner.id ? arena_strdup(arena, inner.id) : NULL},
    };
    return true;
}

static bool parse_batch_messages(struct broadcast_request *parsed, const json_t *json,
                                 struct json_span raw, struct error *err)
{
    const json_t *list = json_object_get(json, "messages");
    if (!json_is_array(list))
        return error_set(err, ERR_BAD_MESSAGE, "send {\"messages\":[{topic, event, payload}]}",
                         "the body has no list of \"messages\"");
    if (json_array_size(list) > MAX_BATCH_MESSAGES)
        return error_set(err, ERR_RATE_LIMITED, "send smaller batches",
                         "a batch may have at most %d messages", MAX_BATCH_MESSAGES);

    parsed->messages = ARENA_NEW(&parsed->arena, struct addressed_broadcast, json_array_size(list));
    struct json_cursor items = json_span_enter(json_span_member(raw, "messages"));
    for (; parsed->count < json_array_size(list); parsed->count++) {
        struct json_span item;
        if (!json_cursor_next_item(&items, &item))
            item = (struct json_span){0};
        if (!parse_batch_message(&parsed->messages[parsed->count], &parsed->arena,
                                 json_array_get(list, parsed->count), item, err))
            return false;
    }
    return true;
}

static bool parse_batch(struct broadcast_request *parsed, const struct http_request *request,
                        long max_nesting, struct error *err)
{
    json_t *json = message_parse(request->body, request->body_len, max_nesting, err);
    bool is_valid = json && parse_batch_messages(
                                parsed, json, message_span(request->body, request->body_len), err);
    json_decref(json);
    return is_valid;
}

/* A single message */

static bool parse_path(struct addressed_broadcast *message, struct arena *arena, const char *path,
                       struct error *err)
{
    static const char separator[] = "/events/";
    const char *last = NULL;
    for (const char *at = path + 1; (at = strstr(at, separator)); at++)
        last = at;
    if (!last || !last[strlen(separator)] || !utf8_is_valid(path, strlen(path)))
        return error_set(err, ERR_BAD_MESSAGE, "post to /api/broadcast/TOPIC/events/EVENT",
                         "the path does not name a topic and an event, in UTF-8");

    message->room.topic = arena_strndup(arena, path + 1, (size_t)(last - path - 1));
    message->broadcast.event = arena_strdup(arena, last + strlen(separator));
    return true;
}

static bool parse_private(bool *is_private, const struct http_request *request, struct error *err)
{
    for (size_t i = 0; i < request->argument_count; i++) {
        const char *argument = request->arguments[i];
        if (strcasecmp(argument, "private=true") == 0)
            *is_private = true;
        else if (text_starts_with(argument, "private=") &&
                 strcasecmp(argument, "private=false") != 0)
            return error_set(err, ERR_BAD_MESSAGE, "write true or false",
                             "\"private\" is not a boolean");
    }
    return true;
}

static bool has_type(const struct http_request *request, const char *type)
{
    const char *given = http_headers_get(request->headers, "content-type");
    return given && strcspn(given, "; ") == strlen(type) &&
           strncasecmp(given, type, strlen(type)) == 0;
}

static bool parse_body(struct broadcast *broadcast, struct arena *arena,
                       const struct http_request *request, long max_nesting, struct error *err)
{
    broadcast->body = (struct json_span){request->body, request->body_len};
    broadcast->kind = has_type(request, "application/json") ? BODY_JSON : BODY_BYTES;
    if (broadcast->kind == BODY_BYTES)
        return has_type(request, "application/octet-stream") ||
               error_set(err, ERR_UNSUPPORTED, "use application/json or application/octet-stream",
                         "Unsupported Media Type");
    if (!message_check_value(&broadcast->body, max_nesting, err))
        return false;

    /* Some clients take only objects. */
    if (*broadcast->body.at != '{') {
        struct buf object = {0};
        json_begin_object(&object, NULL);
        json_put_raw_len(&object, "_json", broadcast->body.at, broadcast->body.len);
        json_end_object(&object);
        broadcast->body = json_span_of(arena_take(arena, &object));
    }
    return true;
}

bool broadcast_request_parse(struct broadcast_request *parsed, const struct http_request *request,
                             const char *path, long max_nesting, struct error *err)
{
    *parsed = (struct broadcast_request){.is_batch = !*path || strcmp(path, "/") == 0};
    if (parsed->is_batch)
        return parse_batch(parsed, request, max_nesting, err);

    struct addressed_broadcast *message = ARENA_NEW(&parsed->arena, struct addressed_broadcast, 1);
    parsed->messages = message;
    parsed->count = 1;
    return parse_path(message, &parsed->arena, path, err) &&
           parse_private(&message->room.is_private, request, err) &&
           parse_body(&message->broadcast, &parsed->arena, request, max_nesting, err);
}
