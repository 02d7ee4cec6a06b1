/*
 * Some of one table's columns, by position. The 64th and all later ones share a bit.
 *
 * Each watch knows the columns that its query reads. A round compares digests of them in the
 * previous snapshot and in its own, so that an update of `last_seen` costs nothing further where
 * nobody reads `last_seen`.
 */
#pragma once

#include "base/buf.h"
#include "schema/catalog.h"

#include <assert.h>

typedef uint64_t column_set;

enum { COLUMN_SET_BITS = 64, COLUMN_DIGEST_BYTES = 8 };

/* The whole row, system columns included: any update of it counts as a change. */
#define ALL_COLUMNS UINT64_MAX

static inline column_set column_set_at(size_t position)
{
    return (column_set)1 << (position < COLUMN_SET_BITS ? position : COLUMN_SET_BITS - 1);
}

static inline column_set column_set_of(const struct table *table, const struct column *column)
{
    assert(column >= table->columns && column < table->columns + table->column_count);
    return column_set_at((size_t)(column - table->columns));
}

/* ALL_COLUMNS in place of a set that leaves out none of the table's, since comparing is in vain. */
static inline column_set column_set_simplify(const struct table *table, column_set columns)
{
    for (size_t i = 0; i < table->column_count; i++)
        if (!(columns & column_set_at(i)))
            return columns;
    return ALL_COLUMNS;
}

/* One bytea, with a digest for each of `columns` in the row called `t`. */
void column_set_add_digests_sql(struct buf *sql, const struct table *table, column_set columns);

/* From two values of that, each `len` bytes long: all columns but those known to be unchanged. */
column_set column_set_changed(column_set columns, const char *before, const char *after,
                              size_t len);
