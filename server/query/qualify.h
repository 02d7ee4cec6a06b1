/*
 * PostgreSQL prints an expression without the schema of built-in functions and operators. Run like
 * that, it would take anybody's on the search path that fits better (operator.h).
 */
#pragma once

#include "base/arena.h"

/*
 * The expression in parentheses, with that schema named. It must have no subquery, and have been
 * printed with no search path.
 */
const char *qualify_built_ins(struct arena *arena, const char *expression);
