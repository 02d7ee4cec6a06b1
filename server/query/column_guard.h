/*
 * PostgreSQL takes `t0.name` for the call `name(t0)` if the column has just been dropped or
 * renamed, and would run anybody's function of that name on the search path. A bare `name` is never
 * a call. So a statement starts with WITH queries that select its columns by their bare names. They
 * are parsed, which fails if a column is missing and locks the table if none is, but never planned.
 */
#pragma once

#include "schema/catalog.h"

/* `sql` with those queries in front. It must write tables as `schema.table [AS] alias`. */
const char *column_guard_add(struct arena *arena, const struct catalog *catalog, const char *sql);
