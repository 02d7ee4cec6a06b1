#include "api/live/room_request.h"

#include "api/rooms.h"

static bool parse_flag(bool *flag, const json_t *json, const char *name, struct error *err)
{
    *flag = json_is_true(json_object_get(json, name));
    return json_is_boolean(json_object_get(json, name)) || message_lacks(json, name) ||
           error_set(err, ERR_BAD_MESSAGE, "write true or false", "\"%s\" is not a boolean", name);
}

bool live_join_parse(struct member_options *options, const struct live_request *request,
                     struct error *err)
{
    const json_t *json = request->json;
    *options = (struct member_options){.room.topic = message_text(json, "room"),
                                       .presence_key = message_text(json, "key")};
    if (!options->room.topic)
        return error_set(err, ERR_BAD_MESSAGE, "for example \"board:7\"",
                         "join needs a \"room\" that is a string");
    if (!options->presence_key && !message_lacks(json, "key"))
        return error_set(err, ERR_BAD_MESSAGE, NULL, "\"key\" is not a string");

    bool is_public;
    if (!parse_flag(&is_public, json, "public", err))
        return false;
    options->room.is_private = !is_public;
    return parse_flag(&options->hears_self, json, "self", err) &&
           parse_flag(&options->wants_presence, json, "presence", err) &&
           presence_key_check(options->presence_key, err) && replay_parse(options, json, err);
}

bool live_broadcast_parse(struct broadcast *broadcast, const struct live_request *request,
                          struct error *err)
{
    *broadcast = (struct broadcast){message_text(request->json, "event"), BODY_JSON,
                                    .body = json_span_member(request->raw, "payload")};
    if (!broadcast->body.len)
        broadcast->body = json_span_of("{}");
    return broadcast->event || error_set(err, ERR_BAD_MESSAGE, "for example \"cursor\"",
                                         "broadcast needs an \"event\" that is a string");
}

bool live_track_parse(struct json_span *state, const struct live_request *request,
                      struct error *err)
{
    *state = (struct json_span){0};
    if (message_lacks(request->json, "state"))
        return true;
    *state = json_span_member(request->raw, "state");
    return (state->len && *state->at == '{') ||
           error_set(err, ERR_BAD_MESSAGE, "send an object, or null to leave presence",
                     "\"state\" is not an object");
}
