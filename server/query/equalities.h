/*
 * What a query's filter says about every row that can matter, in a form that routing can test.
 * `room=in.(1,2)&id=lt.500&body=like.a*` has the equality "room is 1 or 2" and the bound "id is at
 * most 500". What is left out, here the pattern, only lets more rows through.
 */
#pragma once

#include "schema/catalog.h"

struct node;

/* Every row that can matter to the result has one of `values` in `column`. */
struct equality {
    const struct column *column;
    const char *const *values;
    size_t value_count;
};

/* Every row that can matter has in `column` at least, or at most, one of the values. */
struct bound {
    struct equality limits;
    bool is_upper;
};

struct equalities {
    const struct equality *items;
    size_t count;
    const struct bound *bounds;
    size_t bound_count;
};

/* Of one node of a bound query. The result lives in `arena`. */
struct equalities equalities_collect(struct arena *arena, const struct node *root);
