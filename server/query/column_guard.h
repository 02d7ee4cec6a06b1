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

/* Finding the columns is much of a simple request's cost. A zeroed cache is empty. For one thread.
 */
struct guard_cache {
    struct catalog *catalog; /* a reference; the entries hold for no other */
    struct guarded_sql {
        char *plain, *guarded;
    } entries[256];
};

/* Empties the cache unless it is for `catalog` already. NULL frees all that it holds. */
void guard_cache_use(struct guard_cache *cache, struct catalog *catalog);

/* column_guard_add() with the cache's catalog. */
const char *guard_cache_add(struct guard_cache *cache, struct arena *arena, const char *sql);
