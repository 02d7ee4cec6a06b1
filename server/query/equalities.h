/* What a query's filter says about every row that can matter, in a form that routing can index. */
#pragma once

#include "query/plan.h"
#include "query/tree.h"

/* Sets the plan's equalities from a bound query's root. */
void equalities_collect(struct plan *plan, const struct node *root);
