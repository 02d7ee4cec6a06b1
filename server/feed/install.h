/* What the journal, the WAL's consumers and apply all need in a database: see sql/install. */
#pragma once

#include "base/buf.h"
#include "db/blocking.h"

/* Brings the feed's tables and functions up to date. */
MUST_CHECK bool feed_install(PGconn *conn, struct error *err);

/* Appends the functions, for someone else to install. */
void feed_add_sql(struct buf *sql);

/* Works where nothing is installed too. */
MUST_CHECK bool feed_uses_journal(PGconn *conn, bool *used, struct error *err);
