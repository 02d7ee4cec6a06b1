/*
 * How the usage (inputs.h) of an expression decides that of its operand. The binder hands it down
 * from `auth.jwt() ->> 'org'`, through the call, the cast and the NULLIF, to current_setting().
 * Only the constructs that use these functions hand one down; under any other, everything is taken.
 */
#pragma once

#include "query/policy/inputs.h"
#include "query/policy/tree.h"

/* Of IS NULL and IS NOT NULL. */
extern const struct usage usage_presence;

/* The text of a string constant, behind casts that keep it; or NULL. */
const char *constant_text(const struct expr *expr);

/* Of a value that is converted to `type`. */
const struct usage *usage_through_cast(const struct usage *usage, Oid type);

/* Of `a` in the built-in `a op b`. */
const struct usage *usage_through_operator(struct arena *arena, const struct usage *usage,
                                           const char *op, const struct expr *b);

/* Of a JSON value of which the member at `keys` is taken. */
const struct usage *usage_through_keys(struct arena *arena, const struct usage *usage,
                                       struct exprs keys);

/* Of `a` in NULLIF(a, b). */
const struct usage *usage_through_nullif(const struct usage *usage, const struct expr *b);
