/*
 * Keeps the grants in schema `rowcast` right, after a restore without privileges and as the
 * application's own grants change.
 *
 * pg_dump fails on any table that it may not read. So a role that may read every captured table in
 * full may read ours, which hold nothing but those tables' keys and rows. Client roles never may.
 */
#pragma once

#include "base/buf.h"
#include "base/settings.h"
#include "db/blocking.h"

/* Blocks. Does nothing for a login that does not own the schema. */
MUST_CHECK bool grants_mend(PGconn *conn, const struct settings *settings, struct error *err);

/* Appends the same as statements, for a transaction that has the migration lock. */
void grants_add_sql(struct buf *sql, const struct settings *settings);
