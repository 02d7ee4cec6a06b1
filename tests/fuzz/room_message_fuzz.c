/*
 * What clients send to rooms, in each protocol and over HTTP. Whatever is accepted must come out as
 * JSON that a Supabase client can read.
 */
#include "api/live/room_request.h"
#include "api/supabase/broadcast_request.h"
#include "api/supabase/room_messages.h"
#include "api/supabase/room_requests.h"
#include "fuzz.h"

#include <assert.h>

enum { MAX_NESTING = 32 };

/* The caller frees the result. */
static json_t *must_parse(const struct buf *text)
{
    json_t *json =
        json_loadb(text->data, text->len, JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES, NULL);
    assert(json);
    return json;
}

static void check_broadcast(const struct broadcast *broadcast)
{
    for (enum phoenix_version version = PHOENIX_V1; version <= PHOENIX_V2; version++) {
        struct encoding encoding = {0};
        room_encode_broadcast(&encoding, version, "realtime:room", broadcast);
        if (version == PHOENIX_V1 && encoding.bytes.len) {
            json_t *json = must_parse(&encoding.bytes);
            const json_t *payload = json_object_get(json, "payload");
            assert(strcmp(message_text(payload, "event"), broadcast->event) == 0);
            assert(!json_object_get(payload, "ids"));
            json_decref(json);
        }
        buf_fini(&encoding.bytes);
    }
}

static void check_presence(struct json_span state)
{
    if (!state.len)
        return;
    char *text = mem_strndup(state.at, state.len);
    struct presence_entry entry = {.key = "key", .state = text};
    struct presence_change update = {&entry, &entry, 0};
    struct buf diff = {0};
    room_add_presence(&diff, &(presence_changes){&update, 1, 1}, false);
    json_decref(must_parse(&diff));
    buf_fini(&diff);
    free(text);
}

static void try_phoenix(const char *text, size_t len)
{
    struct phoenix_message message;
    struct room_config config;
    struct broadcast broadcast;
    struct json_span state;
    struct error err;
    if (phoenix_parse(&message, text, len, len && *text == 3, MAX_NESTING, &err)) {
        if (room_config_parse(&config, &message, &err))
            assert(config.options.room.topic);
        if (room_broadcast_parse(&broadcast, &message, MAX_NESTING, &err))
            check_broadcast(&broadcast);
        if (room_presence_parse(&state, &message, &err))
            check_presence(state);
    }
    phoenix_message_fini(&message);
}

static void try_live(const char *text, size_t len)
{
    struct live_request request;
    struct member_options options;
    struct broadcast broadcast;
    struct json_span state;
    struct error err;
    if (live_request_parse(&request, text, len, MAX_NESTING, &err)) {
        if (live_join_parse(&options, &request, &err))
            assert(options.room.topic);
        if (live_broadcast_parse(&broadcast, &request, &err))
            check_broadcast(&broadcast);
        if (live_track_parse(&state, &request, &err))
            check_presence(state);
    }
    live_request_fini(&request);
}

/* A first line that starts with a slash is the path. */
static void try_http(const char *text, size_t len)
{
    static const char fields[] = "content-type\0application/json";
    const char *line_end = len && *text == '/' ? memchr(text, '\n', len) : NULL;
    size_t path_len = line_end ? (size_t)(line_end - text) : 0;
    char *path = mem_strndup(text, path_len);
    struct http_headers *headers = http_headers_new(fields, sizeof fields);
    struct http_request request = {
        .headers = headers, .body = text + path_len, .body_len = len - path_len};

    struct broadcast_request parsed;
    struct error err;
    if (broadcast_request_parse(&parsed, &request, path, MAX_NESTING, &err))
        for (size_t i = 0; i < parsed.count; i++)
            check_broadcast(&parsed.messages[i].broadcast);
    arena_fini(&parsed.arena);
    free(headers);
    free(path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_phoenix((const char *)data, size);
    try_live((const char *)data, size);
    try_http((const char *)data, size);
    return 0;
}
