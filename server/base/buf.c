#include "base/buf.h"

#include <assert.h>
#include <stdio.h>

enum { FIRST_CAP = 64 };

char *buf_reserve(struct buf *buf, size_t extra)
{
    size_t needed = buf->len + extra + 1;
    if (!buf->data || needed > buf->cap) {
        size_t doubled = buf->cap ? buf->cap * 2 : FIRST_CAP;
        buf->cap = doubled > needed ? doubled : needed;
        buf->data = mem_resize(buf->data, buf->cap, 1);
        buf->data[buf->len] = '\0';
    }
    return buf->data + buf->len;
}

void buf_add(struct buf *buf, const void *data, size_t len)
{
    char *end = buf_reserve(buf, len);
    if (len)
        memcpy(end, data, len);
    end[len] = '\0';
    buf->len += len;
}

void buf_add_char(struct buf *buf, char c)
{
    buf_add(buf, &c, 1);
}

void buf_add_uint(struct buf *buf, uint64_t number)
{
    char digits[20];
    size_t start = sizeof digits;
    do
        digits[--start] = (char)('0' + number % 10);
    while (number /= 10);
    buf_add(buf, digits + start, sizeof digits - start);
}

void buf_vprintf(struct buf *buf, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    char *end = buf_reserve(buf, 0);
    size_t room = buf->cap - buf->len;
    size_t len = (size_t)vsnprintf(end, room, format, arguments);
    if (len >= room)
        (void)vsnprintf(buf_reserve(buf, len), len + 1, format, again);
    va_end(again);
    buf->len += len;
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(buf, format, arguments);
    va_end(arguments);
}

void buf_truncate(struct buf *buf, size_t len)
{
    buf->len = len;
    if (buf->data)
        buf->data[len] = '\0';
}

void buf_drop_front(struct buf *buf, size_t len)
{
    assert(len <= buf->len);
    if (len)
        memmove(buf->data, buf->data + len, buf->len - len);
    buf_truncate(buf, buf->len - len);
}

char *buf_take(struct buf *buf)
{
    buf_reserve(buf, 0);
    char *data = buf->data;
    *buf = (struct buf){0};
    return data;
}

void buf_fini(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){0};
}
