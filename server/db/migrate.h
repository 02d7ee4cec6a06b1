/*
 * Brings schema `rowcast` up to date with the embedded migrations/NNN_*.sql. All that are due run
 * in one transaction under an advisory lock, so any number of processes may start at once. When
 * none is due, nothing is locked or written. Everything here blocks.
 */
#pragma once

#include "base/buf.h"
#include "db/blocking.h"
#include "db/locks.h"

#define MIGRATE_LOCK_SQL "SELECT pg_advisory_xact_lock(" LOCK_SCHEMA "); "

/* Begins a transaction that has the lock which every change to Rowcast's objects takes. */
#define MIGRATE_BEGIN_SQL DB_BEGIN_PINNED_SQL MIGRATE_LOCK_SQL

/* The same, giving up with ERR_UNAVAILABLE after a few seconds. Roll back if it fails. */
MUST_CHECK bool migrate_begin(PGconn *conn, struct error *err);

/* One statement of DDL under that lock. It gives way to a busy table with ERR_TABLE_LOCKED. */
MUST_CHECK PGresult *migrate_query(PGconn *conn, const char *sql, int param_count,
                                   const char *const *params, struct error *err);

/* Fails with ERR_UNSUPPORTED for a schema from a newer Rowcast. */
MUST_CHECK bool migrate(PGconn *conn, struct error *err);

/* The database's version, 0 if Rowcast is not installed. Fails as migrate() does. */
MUST_CHECK bool migrate_read_version(PGconn *conn, int *version, struct error *err);

/* The version that this build migrates to. */
int migrate_latest_version(void);

/* Appends the statements that lead from `version` to the latest. */
void migrate_add_sql(struct buf *sql, int version);
