/* What a view needs to keep a result in order without reading all of it: see diff/order.h. */
#pragma once

#include "query/plan.h"
#include "query/sql.h"

enum sort_kind sort_kind_of(const struct field *field);

/* Sets the plan's sort terms from the root's order. */
void sorting_describe(struct plan *plan, const struct node *root);

/* The root's sort values, each after a comma. */
void sorting_add_columns(struct sql *sql, const struct node *root);

/* A keyed statement of the plan that also ranks; NULL if `keyed_sql` is, or nothing is ranked. */
const char *sorting_ranked_sql(struct plan *plan, const struct node *root, const char *keyed_sql);
