/*
 * Finds the columns of a wide row that have changed, without keeping the row.
 *
 * A result holds a list of digests for such a row: one of all its columns' names, and then one of
 * each value. That is 8 bytes a column, however large the values are. Narrow rows get no list,
 * since sending them whole costs little.
 */
#pragma once

#include "base/arena.h"
#include "base/json_span.h"

#include <stdint.h>

enum { MIN_WIDE_ROW_BYTES = 512 };

struct column_digests {
    const char *bytes; /* `count` of uint64_t, not aligned */
    uint16_t count;    /* 0 if the row is always sent whole */
};

struct column_digests columns_digest(struct json_span row, struct arena *arena);

/*
 * Writes the member "set", with the columns of `row` that differ from the row before. Writes
 * nothing and returns false if the rest would not give the row's exact text.
 */
bool columns_put_changed(struct buf *out, struct json_span row, struct column_digests now,
                         struct column_digests before);
