/*
 * Runs many identities' statements in one read-only transaction, pipelined, so that none harms the
 * others: a failure, a timeout or a locked table fails one read, and the rest go on.
 *
 * It gives way to any lock, so it does not deadlock a migration. A table that was rewritten or
 * truncated after the snapshot looks empty to it; reads of such a table fail as if it were locked.
 */
#pragma once

#include "base/vec.h"
#include "cdc/lookout.h"
#include "db/identity.h"
#include "db/versions.h"

/* The relations that hold the rows which a statement may read. */
struct storage {
    const Oid *oids;
    size_t count;
};

/* All that it points to must last until it is done. */
struct read {
    struct db_statement statement;   /* always prepared, with a binary result */
    const struct identity *identity; /* NULL for the login role */
    bool fresh_plans;
    bool isolated; /* it and its sequels inherit no lock or setting, and leave none behind */
    struct versions versions; /* see struct reach, for both */
    const char *lock_sql;
    bool one_plan;        /* it looks up keys, so one plan suits all values of the parameters */
    bool sequel;          /* same identity as the read before it, which is charged for both */
    bool trial;           /* its timeout is short, and its owner has a slower way to fall back on */
    bool waits_for_locks; /* until it is cancelled: see lock_watch.h */
    struct storage storage;
    long timeout_ms;
    int64_t expected_us;

    /* Runs once, in order. Either `rows`, which it may take, or `err`. */
    void (*on_done)(struct read *read, const struct error *err);
    void *context;

    PGresult *rows;
    int64_t cost_us;
    bool is_provisional; /* it may have run under policies that the catalog will never show */

    /* The reader's own. */
    struct error *failure;
    int64_t started_us;
};

struct reader;

/* Sends a BEGIN, and imports the exported `snapshot` unless it is NULL. */
struct reader *reader_begin(struct db_conn *conn, const char *snapshot, long timeout_ms);

/* Leaves the transaction open. No run may be under way. */
void reader_free(struct reader *reader);

/* Queues a copy of `read` for the next run. */
void reader_add(struct reader *reader, const struct read *read);

bool reader_has_reads(const struct reader *reader);

/* `on_done` gets an error only if the transaction is lost; the unfinished reads got it first. */
void reader_run(struct reader *reader, struct lookout *lookout, db_done_fn *on_done, void *context);
