/*
 * From a condition to a route that holds for the subject's row whenever the condition is true.
 * `owner = auth.uid() OR is_staff()` becomes "`owner` is among the client's ids, or the client is
 * staff". Each kind of node has one rule, and a part that has none admits every row.
 */
#pragma once

#include "query/policy/term.h"

const struct route *condition_route(struct route_finder finder, const struct expr *condition);

/* Of conditions that all hold. */
const struct route *conditions_route(struct route_finder finder, struct exprs conditions);
