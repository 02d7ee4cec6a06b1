/* The monotonic clock, in microseconds. Every timeout and cost is measured by it. */
#pragma once

#include <stdint.h>
#include <time.h>

/* For intervals: it never jumps. */
static inline int64_t clock_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}
