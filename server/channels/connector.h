/* A database connection of the channels' own, which is opened again whenever it is lost. */
#pragma once

#include "db/conn.h"
#include "db/values.h"

struct connector_events {
    void (*connected)(void *context);
    /* The connection or an attempt has failed. Open batches have been failed before this. */
    void (*lost)(void *context);
    void (*notified)(void *context, const PGnotify *notification); /* may be NULL */
};

/* Set the members up to `context`, and zero the rest. */
struct connector {
    struct ev_loop *loop;
    const char *url, *name;
    const struct connector_events *events;
    void *context;

    struct db_conn *conn; /* NULL unless it is connected */
    struct db_conn *opening;
    ev_timer retry;
};

void connector_start(struct connector *connector);

/* Open batches are dropped without their callbacks. */
void connector_stop(struct connector *connector);

enum isolation { READ_COMMITTED, ONE_SNAPSHOT };

/* With settings that last no longer than the transaction, since a pooler may be in between. */
void connector_begin(struct connector *connector, enum isolation isolation);

/* A statement that is prepared where that pays. `on_rows` may be NULL. */
void connector_send(struct connector *connector, const char *sql, int param_count,
                    const char *const *params, db_rows_fn *on_rows, void *context);

/* Ends the transaction and the batch. After a failure, the transaction is still open. */
void connector_commit(struct connector *connector, db_done_fn *on_done, void *context);
