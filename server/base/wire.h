/* Numbers in network byte order, at any alignment. */
#pragma once

#include "base/buf.h"

#include <stddef.h>
#include <stdint.h>

static inline uint64_t wire_number(const char *at, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | (unsigned char)at[i];
    return number;
}

static inline uint32_t wire_u32(const char *at)
{
    return (uint32_t)wire_number(at, sizeof(uint32_t));
}

static inline uint64_t wire_u64(const char *at)
{
    return wire_number(at, sizeof(uint64_t));
}

static inline void wire_set_u64(char *at, uint64_t number)
{
    for (size_t i = sizeof number; i-- > 0; number >>= 8)
        at[i] = (char)number;
}

static inline void wire_add_u64(struct buf *out, uint64_t number)
{
    char bytes[sizeof number];
    wire_set_u64(bytes, number);
    buf_add(out, bytes, sizeof bytes);
}
