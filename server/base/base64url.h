/* Base64url without padding, as JOSE uses it. Each value has one spelling; others are refused. */
#pragma once

#include "base/buf.h"

#include <stdbool.h>

void base64url_encode(struct buf *out, const void *data, size_t len);
MUST_CHECK bool base64url_decode(struct buf *out, const char *text, size_t len);
