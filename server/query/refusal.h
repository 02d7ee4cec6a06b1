/* Results that are too large, and what a client may be told when PostgreSQL refuses a statement. */
#pragma once

#include "base/buf.h"
#include "schema/catalog.h"

/* These fill `err` and return false. */
bool refusal_too_many_rows(const struct settings *settings, struct error *err);
bool refusal_too_large(const struct settings *settings, struct error *err);

/*
 * An expression that equals the JSON column `doc` until the rows so far pass the byte limit, or
 * with `count_rows` the row limit, and then fails the statement: nothing larger is ever built.
 */
void refusal_add_guard(struct buf *sql, const struct settings *settings, const char *doc,
                       bool count_rows);

/*
 * Call it on the failure of any compiled statement before a client sees it. It names the limit
 * behind a guard's failure, and blanks out tables that clients may not query.
 */
void refusal_explain(const struct catalog *catalog, const struct settings *settings,
                     struct error *err);
