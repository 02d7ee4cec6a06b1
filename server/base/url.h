/* URLs as text: the encoding of a query string, and what of one may be shown. */
#pragma once

#include "base/buf.h"

#include <stdbool.h>

/* In place. `+` is a space, and a `%` that starts no escape stays. False if it holds `%00`. */
MUST_CHECK bool url_decode(char *text);

/* Escapes all but letters, digits, "-._~" and the characters in `kept`. */
void url_encode(struct buf *out, const char *text, const char *kept);

struct redacted {
    char text[256];
};

/*
 * For quoting a user's argument or setting in a message, where a URL or a connection string may
 * have been put by mistake. It ends before anything that could be a password: `postgres://…`.
 */
struct redacted url_redact(const char *text);
