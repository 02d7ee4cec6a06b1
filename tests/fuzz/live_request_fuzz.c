#include "api/live/request.h"
#include "api/live/subscribe_options.h"
#include "base/utf8.h"
#include "fuzz.h"
#include "realtime/diff/patch.h"

#include <assert.h>

/* Answers the resume from a result of three rows, which the seed named `resume` holds. */
static void subscribe(const struct live_request *request)
{
    struct update_options options;
    struct error err;
    if (!subscribe_options_parse(&options, request->json, 100, &err) || !options.resume)
        return;

    struct draft_row rows[] = {{.key = "1", .key_len = 1, .json = "{}", .json_len = 2},
                               {.key = "2", .key_len = 1, .json = "{}", .json_len = 2},
                               {.key = "3", .key_len = 1, .json = "{}", .json_len = 2}};
    struct draft draft = {.rows = rows, .count = COUNT_OF(rows)};
    struct update *update =
        options.resume->has_rows ? patch_encode_resumed(options.resume, &draft) : NULL;
    if (update) {
        struct buf text = {0};
        buf_printf(&text, "{%s}", buf_str(&update->members));
        json_t *answer = json_loads(text.data, 0, NULL);
        size_t dropped = json_array_size(json_object_get(answer, "drop"));
        size_t put = json_array_size(json_object_get(answer, "put"));
        assert(answer && options.resume->count - dropped + put == draft.count);
        json_decref(answer);
        buf_fini(&text);
    }
    update_unref(update);
    resume_unref(options.resume);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct live_request request;
    struct error err;
    if (live_request_parse(&request, (const char *)data, size, 32, &err)) {
        assert(request.type != LIVE_UNKNOWN);
        assert(request.id || request.type == LIVE_AUTH || request.type == LIVE_PING);
        assert(request.query || request.type != LIVE_SUBSCRIBE);
        if (request.type == LIVE_SUBSCRIBE)
            subscribe(&request);
    } else {
        assert(utf8_is_valid(err.message, strlen(err.message)));
    }
    assert(!request.id || utf8_is_valid(request.id, strlen(request.id)));
    live_request_fini(&request);
    return 0;
}
