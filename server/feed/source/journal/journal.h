/*
 * The journal: triggers that store changes in rowcast.journal, inside the writer's transaction.
 * Its logic is SQL, in feed/sql/install. This provisions it and enforces retention, and blocks.
 */
#pragma once

#include "db/blocking.h"
#include "feed/table_list.h"

/* What the settings say of the journal, in a form that outlives them. */
struct journal_setup {
    struct table_list tables;
    bool configured;
    long max_age_ms, max_bytes;
};

void journal_setup_init(struct journal_setup *setup, const struct settings *settings);
void journal_setup_fini(struct journal_setup *setup);

enum journal_visit {
    JOURNAL_AT_START,
    JOURNAL_LATER, /* keeps modes as they are, so that processes which disagree do not take turns */
};

/* Journals the configured tables. Fails with ERR_TABLE_LOCKED if it is worth trying again. */
MUST_CHECK bool journal_provision(PGconn *conn, const struct journal_setup *setup,
                                  enum journal_visit visit, struct error *err);

/*
 * Appends what the tables' owner must run, after the migrations, so that `login` can keep and read
 * the journal without owning anything. `login` is the role of `conn`, quoted for SQL.
 */
MUST_CHECK bool journal_add_sql(struct buf *sql, PGconn *conn, const struct settings *settings,
                                const char *login, struct error *err);

/* Numbers the transactions that have committed. */
MUST_CHECK bool journal_number(PGconn *conn, struct error *err);

/* Removes what is past the bounds. Does nothing where the journal was never used. */
MUST_CHECK bool journal_retain(PGconn *conn, const struct journal_setup *setup, struct error *err);
