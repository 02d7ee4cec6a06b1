#include "api/live/request.h"
#include "base/utf8.h"
#include "fuzz.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct live_request request;
    struct error err;
    if (live_request_parse(&request, (const char *)data, size, 32, &err)) {
        assert(request.type != LIVE_UNKNOWN);
        assert(request.id || request.type == LIVE_AUTH || request.type == LIVE_PING);
        assert(request.query || request.type != LIVE_SUBSCRIBE);
    } else {
        assert(utf8_is_valid(err.message, strlen(err.message)));
    }
    assert(!request.id || utf8_is_valid(request.id, strlen(request.id)));
    live_request_fini(&request);
    return 0;
}
