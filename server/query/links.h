/* The way back from a change in an embedded table to the root rows that show it. */
#pragma once

#include "query/plan.h"
#include "query/tree.h"

/* Sets the plan's links from a bound query. */
MUST_CHECK bool links_collect(struct plan *plan, struct query *query);
