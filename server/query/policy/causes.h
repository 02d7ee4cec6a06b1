/*
 * Why a table's policies cost what they do, in words for `rowcast doctor`. Nothing that decides who
 * is asked about a write depends on this. Each cause is a clause, such as "it compares with <>".
 */
#pragma once

#include "query/policy/summary.h"

struct unrouted_policy {
    const struct unrouted_policy *next;
    const struct policy *policy;
    const char *cause;
};

/* The results of both live in `arena`. */

/* The table's own policies that have no route, if reach_unrouted_policy() has found one. */
const struct unrouted_policy *causes_of_no_route(struct arena *arena, const struct catalog *catalog,
                                                 const struct table *table, int role_index);

/* One reason why reading the table needs `recheck`, which is not RECHECK_NEVER. */
const char *cause_of_recheck(struct arena *arena, const struct catalog *catalog,
                             const struct table *table, int role_index, enum recheck recheck);
