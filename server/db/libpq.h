/* What every connection shares, and blocking calls for commands and worker threads. */
#pragma once

#include "base/error.h"
#include "db/values.h"

enum db_link { DB_LINK_PLAIN, DB_LINK_REPLICATION };

/* The socket does not show bytes that OpenSSL has decrypted and libpq had no room for. */
bool db_has_decrypted_input(PGconn *conn);

/* Fills `err` from a failed result, or from `conn` when `result` is NULL. Returns false. */
bool db_error(struct error *err, const PGconn *conn, const PGresult *result);

/* Says that no primary was reached. Returns false. */
bool db_error_standby(struct error *err);

/* These block: never call them on the event loop. */

/*
 * To whichever of the URL's hosts is the primary, with UTF-8 text, keepalives and a timeout. `name`
 * shows in pg_stat_activity, before any application_name that the URL gives.
 */
MUST_CHECK PGconn *db_connect(const char *url, const char *name, enum db_link link,
                              struct error *err);

/* The caller clears the result. */
MUST_CHECK PGresult *db_query(PGconn *conn, const char *sql, int param_count,
                              const char *const *params, struct error *err);

/* A transaction in which only built-in names are found, so that nobody's function can stand in. */
#define DB_BEGIN_PINNED_SQL \
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = pg_catalog, pg_temp; "

/* db_query() in such a transaction: the one that is open, or else one of its own. */
MUST_CHECK PGresult *db_query_pinned(PGconn *conn, const char *sql, int param_count,
                                     const char *const *params, struct error *err);

/* Runs one or more statements that have no parameters. */
MUST_CHECK bool db_run(PGconn *conn, const char *sql, struct error *err);

/* Ends the transaction, if there is one, where a failure to would add nothing. */
void db_rollback(PGconn *conn);
