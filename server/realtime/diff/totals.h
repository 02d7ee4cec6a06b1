/*
 * Running totals: an aggregate's result, kept up to date from the rows that changed.
 *
 * A full read gives every group's parts (query/totals.h). After that, each change gives the same
 * parts over the changed rows twice: as they were, which are taken off, and as they are, which are
 * added. The outcome is PostgreSQL's own to the digit, or else the totals give up:
 *
 *   - a minimum or maximum has gone, and no changed row takes its place
 *   - a sum may have lost its last value with that many decimals, or is not a finite number
 *   - a new group's place depends on a collation or an enum, or there are too many groups
 */
#pragma once

#include "query/totals.h"

struct totals;

/* From the rows of the plan's `full_sql`. NULL if those are not all of its groups. */
struct totals *totals_new(const struct totals_plan *plan, const PGresult *rows);
void totals_free(struct totals *totals); /* accepts NULL */

/* From the rows of `keyed_sql` in two snapshots. After false, the totals can only be freed. */
MUST_CHECK bool totals_apply(struct totals *totals, const struct totals_plan *plan,
                             const PGresult *before, const PGresult *after);

/* The key and the row of the first `limit` groups, or of all if it is negative, as `full_sql`. */
NEVER_NULL PGresult *totals_rows(const struct totals *totals, long limit);

size_t totals_bytes(const struct totals *totals); /* accepts NULL */
