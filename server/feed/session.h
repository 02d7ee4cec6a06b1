/*
 * Blocking SQL for the feed, which notices a link that has gone silent. It leaves no state outside
 * a transaction, so a pooler may carry it.
 *
 * Its transactions search pg_catalog alone. On the login's own path, whoever may create a function
 * or an operator could have it run with the login's rights, as a closer match than PostgreSQL's.
 */
#pragma once

#include "db/libpq.h"

/* Begins a transaction whose commit is durable, whatever the database's defaults are. */
MUST_CHECK bool session_begin(PGconn *conn, struct error *err);

/*
 * Runs `begin_sql`, which begins a transaction, and lifts the role's time limits for it: a feed
 * must wait for a lock or a slow destination however long that takes.
 */
MUST_CHECK bool session_begin_with(PGconn *conn, const char *begin_sql, struct error *err);

static inline bool session_has_transaction_timeout(const PGconn *conn)
{
    return PQserverVersion(conn) >= 170000;
}

/* Commits if `ok`, else rolls back. Returns whether it committed. */
MUST_CHECK bool session_end(PGconn *conn, bool ok, struct error *err);

/* Runs statements as they are, with no transaction around them. */
MUST_CHECK bool session_run(PGconn *conn, const char *sql, struct error *err);

/* One statement, in the open transaction or else in one of its own. The caller clears the result.
 */
MUST_CHECK PGresult *session_query(PGconn *conn, const char *sql, int param_count,
                                   const char *const *params, struct error *err);

/* The same for DDL: under Rowcast's lock, and giving way with ERR_TABLE_LOCKED to busy tables. */
MUST_CHECK PGresult *session_provision(PGconn *conn, const char *sql, int param_count,
                                       const char *const *params, struct error *err);

/* One row of a binary COPY. */
struct copy_row {
    const char *next;
};

struct copy_field {
    const char *data; /* NULL for NULL */
    size_t len;
};

struct copy_field copy_row_field(struct copy_row *row);
uint64_t copy_row_number(struct copy_row *row);

typedef bool copy_row_fn(void *context, struct copy_row *row, struct error *err);

/* Streams the rows of the SELECT `query`. After a failure `conn` is only good for closing. */
MUST_CHECK bool session_copy(PGconn *conn, const char *query, copy_row_fn *on_row, void *context,
                             struct error *err);
