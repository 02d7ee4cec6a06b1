/*
 * PostgreSQL prints an expression without the schema of built-in functions and operators. Run like
 * that, it would take anybody's on the search path that fits better (operator.h).
 */
#pragma once

#include "schema/catalog.h"

/*
 * The column's default in parentheses, with that schema named. `row_value` is SQL for something
 * that each row has and that is never NULL, which keeps subqueries from running once for all rows.
 */
const char *qualify_default(struct arena *arena, const struct column *column,
                            const char *row_value);
