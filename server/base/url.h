/* The encoding of a URL's query string. */
#pragma once

#include "base/buf.h"

#include <stdbool.h>

/* In place. `+` is a space, and a `%` that starts no escape stays. False if it holds `%00`. */
MUST_CHECK bool url_decode(char *text);

/* Escapes all but letters, digits, "-._~" and the characters in `kept`. */
void url_encode(struct buf *out, const char *text, const char *kept);
