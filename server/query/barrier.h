/*
 * PostgreSQL merges a view without security_barrier into the query, and may then apply a client's
 * expression to rows that the view hides. Whether that raises an error gives their values away. So
 * where a query has such an expression, the view is read in a subquery that the planner cannot
 * merge, and only what cannot raise goes inside it, where it can use indexes. The same holds for a
 * function in SQL, whose body PostgreSQL merges too.
 */
#pragma once

#include "query/tree.h"

/* Whether it is made only of comparisons that no value makes raise an error. */
bool condition_is_leakproof(const struct condition *condition);

/* Whether a query on it may be merged with one that hides rows. */
static inline bool table_may_hide_rows(const struct table *table)
{
    return table->kind == TABLE_VIEW || table->kind == TABLE_FUNCTION;
}

/* Whether the node is a view with a filter, an order or a group that may raise. */
bool node_needs_barrier(const struct node *node);
