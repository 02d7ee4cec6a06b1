/* A query without its values, which may be private: `todos?owner=eq.…&order=id.desc&limit=20`. */
#pragma once

#include "base/buf.h"
#include "base/settings.h"

/* Appends the shape of a query that has compiled. Past 500 bytes, the rest is left out. */
void query_shape(struct buf *out, const char *text, const struct settings *settings);
