/* Which of its tables' columns a bound query reads itself. Policies and views read more. */
#pragma once

#include "query/column_set.h"
#include "query/tree.h"

struct used_columns {
    column_set all;
    column_set selecting; /* those that join, filter or order; not those that are only shown */
};

struct used_columns used_columns_of(const struct query *query, const struct node *node);

/* Of the junction table of a many-to-many embedding. */
column_set used_columns_of_junction(const struct node *embed);
