#include "api/live/request.h"

static enum live_type type_named(const char *name)
{
    static const char *const names[] = {[LIVE_AUTH] = "auth",
                                        [LIVE_SUBSCRIBE] = "subscribe",
                                        [LIVE_UNSUBSCRIBE] = "unsubscribe",
                                        [LIVE_SYNC] = "sync",
                                        [LIVE_PING] = "ping",
                                        [LIVE_JOIN] = "join",
                                        [LIVE_BROADCAST] = "broadcast",
                                        [LIVE_TRACK] = "track"};
    for (enum live_type type = LIVE_AUTH; name && type < COUNT_OF(names); type++)
        if (strcmp(name, names[type]) == 0)
            return type;
    return LIVE_UNKNOWN;
}

static bool parse_token(struct live_request *request, struct error *err)
{
    request->token = message_text(request->json, "token");
    return request->token || message_lacks(request->json, "token") ||
           error_set(err, ERR_INVALID_TOKEN, "send the JWT as a string, or null to sign out",
                     "\"token\" is not a string");
}

static bool parse_id(struct live_request *request, struct error *err)
{
    const char *id = message_text(request->json, "id");
    if (!id)
        return error_set(err, ERR_BAD_MESSAGE, "pick any string, such as \"a\"",
                         "the message needs an \"id\" that is a string");
    if (strlen(id) > MAX_ID_BYTES)
        return error_set(err, ERR_BAD_MESSAGE, "use a counter",
                         "an \"id\" may have at most %d bytes", MAX_ID_BYTES);
    request->id = id;
    return true;
}

static bool parse_query(struct live_request *request, struct error *err)
{
    request->query = message_text(request->json, "query");
    return request->query || error_set(err, ERR_BAD_MESSAGE, "for example \"todos?done=is.false\"",
                                       "subscribe needs a \"query\" that is a string");
}

/* Valid JSON can be refused whole for its token: one with \u0000, 1e999 or deep nesting. */
static bool looks_like_auth(struct json_span message)
{
    return message.len && *message.at == '{' &&
           json_span_is(json_span_member(message, "type"), "auth");
}

bool live_request_parse(struct live_request *request, const char *text, size_t len,
                        long max_nesting, struct error *err)
{
    *request = (struct live_request){.json = message_parse(text, len, max_nesting, err),
                                     .raw = message_span(text, len)};
    if (!request->json) {
        request->type = looks_like_auth(request->raw) ? LIVE_AUTH : LIVE_UNKNOWN;
        return false;
    }
    request->type = type_named(message_text(request->json, "type"));
    switch (request->type) {
    case LIVE_AUTH:
        return parse_token(request, err);
    case LIVE_SUBSCRIBE:
        return parse_id(request, err) && parse_query(request, err);
    case LIVE_UNSUBSCRIBE:
    case LIVE_SYNC:
    case LIVE_JOIN:
    case LIVE_BROADCAST:
    case LIVE_TRACK:
        return parse_id(request, err);
    case LIVE_PING:
        return true;
    default:
        return error_set(err, ERR_BAD_MESSAGE,
                         "use auth, subscribe, unsubscribe, sync, ping, join, broadcast or track",
                         "the message is not an object with a known \"type\"");
    }
}

void live_request_fini(struct live_request *request)
{
    json_decref(request->json);
}
