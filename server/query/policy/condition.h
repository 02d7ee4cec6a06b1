/* From a condition to a route that holds for the subject's row whenever the condition is true. */
#pragma once

#include "query/policy/term.h"

const struct route *condition_route(struct router router, const struct expr *condition);

/* Of conditions that all hold. */
const struct route *conditions_route(struct router router, struct exprs conditions);
