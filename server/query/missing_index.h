/* A column by which a join finds rows, and which no index starts with. Zeroed if there is none. */
#pragma once

#include "schema/catalog.h"

struct missing_index {
    const struct table *table;
    const struct column *column;
};

/* An index on any one of the columns will do. */
static inline struct missing_index missing_index_on(const struct table *table,
                                                    struct column_list columns)
{
    bool is_missing = table->kind == TABLE_PLAIN || table->kind == TABLE_PARTITIONED;
    for (size_t i = 0; i < columns.count; i++)
        is_missing &= !columns.items[i]->leads_index;
    return is_missing ? (struct missing_index){table, columns.items[0]} : (struct missing_index){0};
}
