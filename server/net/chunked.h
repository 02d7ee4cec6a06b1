/* A request body in the chunked transfer coding (RFC 9112), which libwebsockets passes on raw. */
#pragma once

#include "base/buf.h"

#include <stdbool.h>

enum { MAX_CHUNK_LINE_BYTES = 1024 };

/* A zeroed one is at the start of a body. */
struct chunked {
    enum { CHUNK_SIZE, CHUNK_END, CHUNK_TRAILER, CHUNKS_COMPLETE } expected;
    uint64_t data_left;
    size_t line_len;
    char line[MAX_CHUNK_LINE_BYTES];
};

/* Appends the data in these bytes to `body`. False if they break the coding. */
MUST_CHECK bool chunked_take(struct chunked *chunked, const char *bytes, size_t len,
                             struct buf *body);
