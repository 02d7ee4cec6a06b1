/*
 * Exact arithmetic on decimals as PostgreSQL writes them, such as "-12.50". The *scale* is the
 * number of digits after the point. Results are the caller's to free.
 */
#pragma once

#include "base/mem.h"

#include <stdbool.h>
#include <stdint.h>

/* False for NaN, the infinities, and more than 1,000 digits. The rest takes only valid ones. */
bool decimal_is_valid(const char *text);

int decimal_scale(const char *decimal);
int decimal_compare(const char *a, const char *b);

/* These have the larger of the two scales. */
NEVER_NULL char *decimal_add(const char *a, const char *b);
NEVER_NULL char *decimal_subtract(const char *a, const char *b);

/* To the scale, and with the rounding, of PostgreSQL's avg(). `count` is positive. */
NEVER_NULL char *decimal_average(const char *sum, int64_t count);
