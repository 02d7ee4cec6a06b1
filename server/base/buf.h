/* A growing byte buffer. A zeroed one is empty; once written to, `data` is NUL-terminated. */
#pragma once

#include "base/mem.h"

#include <stdarg.h>
#include <stdint.h>
#include <string.h>

struct buf {
    char *data;
    size_t len, cap;
};

/* Makes room for `extra` more bytes and the terminator, and returns where they go. */
NEVER_NULL char *buf_reserve(struct buf *buf, size_t extra);

void buf_add(struct buf *buf, const void *data, size_t len);
void buf_add_char(struct buf *buf, char c);
void buf_add_uint(struct buf *buf, uint64_t number);
PRINTF_LIKE(2) void buf_printf(struct buf *buf, const char *format, ...);
void buf_vprintf(struct buf *buf, const char *format, va_list arguments);

static inline void buf_add_str(struct buf *buf, const char *text)
{
    buf_add(buf, text, strlen(text));
}

/* The contents; "" when empty. */
static inline const char *buf_str(const struct buf *buf)
{
    return buf->data ? buf->data : "";
}

void buf_truncate(struct buf *buf, size_t len);
void buf_drop_front(struct buf *buf, size_t len);

/* Hands the contents to the caller, who frees them, and leaves the buffer empty. */
NEVER_NULL char *buf_take(struct buf *buf);
void buf_fini(struct buf *buf);
