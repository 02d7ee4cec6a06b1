#include "fuzz.h"
#include "net/chunked.h"

#include <assert.h>

/* How the bytes are split between reads must make no difference. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct chunked whole = {0}, bytewise = {0};
    struct buf whole_body = {0}, bytewise_body = {0};
    bool bytewise_fits = true;
    for (size_t i = 0; i < size && bytewise_fits; i++)
        bytewise_fits = chunked_take(&bytewise, (const char *)data + i, 1, &bytewise_body);
    bool whole_fits = chunked_take(&whole, (const char *)data, size, &whole_body);

    assert(whole_fits == bytewise_fits && whole.expected == bytewise.expected);
    assert(whole_body.len == bytewise_body.len);
    assert(memcmp(buf_str(&whole_body), buf_str(&bytewise_body), whole_body.len) == 0);
    buf_fini(&whole_body);
    buf_fini(&bytewise_body);
    return 0;
}
