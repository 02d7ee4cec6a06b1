#include "net/chunked.h"

#include <stdlib.h>

enum { MAX_SIZE_DIGITS = 16 };

/* Extensions, which follow the size, mean nothing to us. */
static bool take_size(struct chunked *chunked)
{
    size_t digits = strspn(chunked->line, "0123456789abcdefABCDEF");
    if (digits == 0 || digits > MAX_SIZE_DIGITS || !strchr("\r; \t", chunked->line[digits]))
        return false;
    chunked->data_left = strtoull(chunked->line, NULL, 16);
    chunked->expected = chunked->data_left ? CHUNK_END : CHUNK_TRAILER;
    return true;
}

static bool take_line(struct chunked *chunked)
{
    size_t len = chunked->line_len;
    chunked->line_len = 0;
    if (len < 2 || chunked->line[len - 2] != '\r')
        return false;
    bool is_blank = len == 2;
    if (chunked->expected == CHUNK_SIZE)
        return take_size(chunked);
    if (chunked->expected == CHUNK_END) {
        chunked->expected = CHUNK_SIZE;
        return is_blank;
    }
    if (is_blank)
        chunked->expected = CHUNKS_COMPLETE;
    return true;
}

static bool take_line_byte(struct chunked *chunked, char byte)
{
    if (byte == '\0' || chunked->line_len == MAX_CHUNK_LINE_BYTES - 1)
        return false;
    chunked->line[chunked->line_len++] = byte;
    chunked->line[chunked->line_len] = '\0';
    return byte != '\n' || take_line(chunked);
}

bool chunked_take(struct chunked *chunked, const char *bytes, size_t len, struct buf *body)
{
    for (size_t at = 0; at < len && chunked->expected != CHUNKS_COMPLETE;) {
        size_t data = chunked->data_left < len - at ? chunked->data_left : len - at;
        if (data) {
            buf_add(body, bytes + at, data);
            chunked->data_left -= data;
            at += data;
        } else if (!take_line_byte(chunked, bytes[at++])) {
            return false;
        }
    }
    return true;
}
