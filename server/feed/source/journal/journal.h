/*
 * The journal: triggers that store changes in rowcast.journal, inside the writer's transaction.
 *
 * Its logic is SQL, in feed/sql/install. This module provisions it and enforces retention. The
 * calls block. A process that runs for long has a maintenance thread repeat them, so that the
 * journal follows schema changes and new tables.
 */
#pragma once

#include "base/buf.h"
#include "base/settings.h"
#include "db/blocking.h"

/* Journals the configured tables. Fails with ERR_TABLE_LOCKED if it is worth trying again. */
MUST_CHECK bool journal_provision(PGconn *conn, const struct settings *settings, struct error *err);

/*
 * Appends what the tables' owner must run, after the migrations, so that `login` can keep and read
 * the journal without owning anything. `login` is the role of `conn`, quoted for SQL.
 */
MUST_CHECK bool journal_add_sql(struct buf *sql, PGconn *conn, const struct settings *settings,
                                const char *login, struct error *err);

/* Removes what is past the bounds. Does nothing where the journal was never used. */
MUST_CHECK bool journal_trim(PGconn *conn, long max_age_ms, long max_bytes, struct error *err);

/* The thread logs its own failures, and tries again. */
struct journal_maintenance *journal_maintenance_start(const struct settings *settings);

/* True once the configured tables are journaled, or it has logged why they cannot be. */
bool journal_maintenance_is_ready(const struct journal_maintenance *maintenance);

/* Accepts NULL. Takes a second at most. */
void journal_maintenance_stop(struct journal_maintenance *maintenance);
