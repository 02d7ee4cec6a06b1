/* What the journal, the WAL's consumers and apply all need in a database: see sql/install. */
#pragma once

#include "base/buf.h"
#include "base/settings.h"
#include "db/blocking.h"

/* Brings the feed's tables and functions up to date. */
MUST_CHECK bool feed_install(PGconn *conn, struct error *err);

/*
 * Lets the roles that could dump the database before Rowcast's objects came do so still: see
 * db/grants.h. It follows each change to those objects, and to which tables they hold rows of. A
 * failure is no reason to stop a feed, so it is only logged.
 */
bool feed_mend_grants(PGconn *conn, const struct text_list *client_roles);

/* Appends the functions, for someone else to install. */
void feed_add_sql(struct buf *sql);

/* Works where nothing is installed too. */
MUST_CHECK bool feed_uses_journal(PGconn *conn, bool *used, struct error *err);

/* Numbers the transactions that have committed to the journal. */
MUST_CHECK bool feed_number_journal(PGconn *conn, struct error *err);
