/*
 * Brings schema `rowcast` up to date with the embedded migrations/NNN_*.sql. All that are due run
 * in one transaction under an advisory lock, so any number of processes may start at once. When
 * none is due, nothing is locked or written. Everything here blocks.
 */
#pragma once

#include "base/buf.h"
#include "db/libpq.h"

/* Begins a transaction that has the lock which every change to Rowcast's objects takes. */
#define MIGRATE_BEGIN_SQL                                                                 \
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = pg_catalog, pg_temp; " \
    "SELECT pg_advisory_xact_lock(1919907683, 1); "

/* Fails with ERR_UNSUPPORTED for a schema from a newer Rowcast. */
MUST_CHECK bool migrate(PGconn *conn, struct error *err);

/* The database's version, 0 if Rowcast is not installed. Fails as migrate() does. */
MUST_CHECK bool migrate_read_version(PGconn *conn, int *version, struct error *err);

/* The version that this build migrates to. */
int migrate_latest_version(void);

/* Appends the statements that lead from `version` to the latest. */
void migrate_add_sql(struct buf *sql, int version);
