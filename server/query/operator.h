/*
 * Operators in generated SQL. Each is named with its schema, as is each function: on the search
 * path, anybody's that fits the operands better would be chosen, and run with the reader's rights.
 */
#pragma once

#include "base/buf.h"
#include "schema/catalog.h"

/* All operators that are written this way bind equally tightly, from the left. */
#define BUILT_IN(name) " OPERATOR(pg_catalog." name ") "

/*
 * Follows the left operand with its type's own operator, or with the built-in one if `own` is NULL.
 * Nothing fits better than `own` once the right operand has the type that it asks for.
 */
void operator_add(struct buf *sql, const struct column *left, const struct overload *own,
                  const char *name);

/* Follows the right operand, which is an array of them if `is_array`. */
void operator_end(struct buf *sql, const struct overload *own, bool is_array);
