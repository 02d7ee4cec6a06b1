#include "api/rooms.h"

void rooms_send_encoding(struct socket *socket, struct encoding *encoding)
{
    socket_send_after(socket,
                      (struct shared_bytes){encoding->bytes.data, encoding->bytes.len,
                                            encoding_unref, encoding_ref(encoding)},
                      encoding->is_binary);
}

/* It keeps presence in a plain object, and takes any payload with `ids` for a row change. */
bool presence_key_is_harmful(const char *key)
{
    static const char *const names[] = {"ids",
                                        "constructor",
                                        "hasOwnProperty",
                                        "isPrototypeOf",
                                        "propertyIsEnumerable",
                                        "toLocaleString",
                                        "toString",
                                        "valueOf",
                                        "__proto__",
                                        "__defineGetter__",
                                        "__defineSetter__",
                                        "__lookupGetter__",
                                        "__lookupSetter__"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(key, names[i]) == 0)
            return true;
    return false;
}

bool presence_key_check(const char *key, struct error *err)
{
    return !key || !presence_key_is_harmful(key) ||
           error_set(err, ERR_BAD_MESSAGE, "give it a prefix, such as user:",
                     "the presence key \"%s\" has a meaning of its own in JavaScript clients", key);
}

bool replay_parse(struct member_options *options, const json_t *object, struct error *err)
{
    const json_t *replay = json_object_get(object, "replay");
    const json_t *since = json_object_get(replay, "since"),
                 *limit = json_object_get(replay, "limit");
    options->replays = !message_lacks(object, "replay");
    options->replay_since_ms = json_number_value(since);
    options->replay_limit = json_is_number(limit) ? json_number_value(limit) : MAX_REPLAYED;

    return !options->replays ||
           (json_is_number(since) && (json_is_number(limit) || message_lacks(replay, "limit"))) ||
           error_set(
               err, ERR_BAD_MESSAGE, "write replay: {since: Date.now() - 60000, limit: 25}",
               "a replay needs \"since\", in milliseconds since 1970, and may have a \"limit\"");
}
