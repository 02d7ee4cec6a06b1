/* Small questions about NUL-terminated text. */
#pragma once

#include "base/mem.h"

#include <stdbool.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static inline bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* How many decimal digits it starts with. */
static inline size_t text_count_digits(const char *text)
{
    return strspn(text, "0123456789");
}

/* This many digits always fit a long. */
enum { MAX_NUMBER_DIGITS = 18 };

/* False unless it is nothing but 1 to MAX_NUMBER_DIGITS digits. */
MUST_CHECK bool text_to_number(const char *text, long *number);

/* Cuts white space off both ends, in place. */
char *text_trim(char *text);
