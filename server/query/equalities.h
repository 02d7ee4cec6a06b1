/*
 * What a query's filter says about every row that can matter, in a form that routing can test.
 * `room=in.(1,2)&id=lt.500&body=like.a*` has the equality "room is 1 or 2" and the bound "id is at
 * most 500". What is left out, here the pattern, only lets more rows through.
 */
#pragma once

#include "query/plan.h"
#include "query/tree.h"

/* Sets the plan's equalities and bounds from a bound query's root. */
void equalities_collect(struct plan *plan, const struct node *root);
