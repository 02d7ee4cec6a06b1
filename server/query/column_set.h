/* Some of one table's columns, by position. The 64th and all later ones share a bit. */
#pragma once

#include "schema/catalog.h"

#include <assert.h>

typedef uint64_t column_set;

/* The whole row, system columns included: any update of it counts as a change. */
#define ALL_COLUMNS UINT64_MAX

static inline column_set column_set_at(size_t position)
{
    return (column_set)1 << (position < 63 ? position : 63);
}

static inline column_set column_set_of(const struct table *table, const struct column *column)
{
    assert(column >= table->columns && column < table->columns + table->column_count);
    return column_set_at((size_t)(column - table->columns));
}
