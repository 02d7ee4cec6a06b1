/*
 * The way back from a change in an embedded table to the root rows that show it.
 *
 * In general a round asks PostgreSQL, by joining along the embedding's path. A *parent*, to which
 * the root's own foreign key refers, needs no asking: each row is read with that key's value, and
 * results are indexed by it. So renaming a room with a million messages costs what renaming an
 * empty one does. Paths through a parent stop there.
 */
#pragma once

#include "query/plan.h"
#include "query/tree.h"

/* Sets the plan's links and parents from a bound query. The plan has its `key_table` already. */
MUST_CHECK bool links_collect(struct plan *plan, struct query *query);
