/* Each line is a server's message to `watch`, which covers the walker of JSON text too. */
#include "cli/watch/result.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct watched_result result = {0};
    struct buf out = {0};
    for (const char *at = (const char *)data, *end = at + size; at < end;) {
        const char *line_end = memchr(at, '\n', (size_t)(end - at));
        size_t len = (size_t)((line_end ? line_end : end) - at);
        if (watched_result_apply(&result, (struct json_span){at, len}))
            watched_result_draw(&result, 40, 10, &out);
        at += len + (line_end != NULL);
    }
    watched_result_write_json(&result, &out);
    watched_result_fini(&result);
    buf_fini(&out);
    return 0;
}
