/* A Supabase client's message, and the bindings and filters in it. */
#include "api/supabase/binding.h"
#include "api/supabase/phoenix.h"
#include "base/json_writer.h"
#include "base/utf8.h"
#include "fuzz.h"

#include <assert.h>

static void check_reply_is_json(const struct phoenix_message *message, enum phoenix_version version)
{
    struct buf reply = {0};
    phoenix_begin(&reply, version, &message->address, message->event);
    json_put_raw(&reply, NULL, "{}");
    phoenix_end(&reply, version);
    json_t *json = json_loadb(reply.data, reply.len, JSON_ALLOW_NUL, NULL);
    assert(json);
    json_decref(json);
    buf_fini(&reply);
}

/* No text in a binding may start an argument that is not a filter on a quoted column. */
static void check_bindings(struct phoenix_message *message)
{
    const json_t *config = json_object_get(message->payload, "config");
    struct bindings bindings;
    struct error err;
    if (!bindings_parse(&bindings, &message->arena, config, &err)) {
        assert(utf8_is_valid(err.message, strlen(err.message)));
        return;
    }
    for (size_t i = 0; i < bindings.count; i++)
        for (const char *at = bindings.items[i].arguments; *at; at++)
            assert(*at != '&' || at[1] == '"');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bool binary = size && data[0] < '\t';
    struct phoenix_message message;
    struct error err;
    if (phoenix_parse(&message, (const char *)data, size, binary, 32, &err)) {
        check_reply_is_json(&message, PHOENIX_V1);
        check_reply_is_json(&message, PHOENIX_V2);
        check_bindings(&message);
    }
    phoenix_message_fini(&message);
    return 0;
}
