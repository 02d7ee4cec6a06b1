/*
 * Yes-or-no queries that a reading transaction cannot run itself, because its snapshot is too old
 * or it is waiting. They borrow a connection that has other work, so they must be quick.
 */
#pragma once

#include "db/conn.h"

struct side_query {
    /* Runs once, never inside side_query_send(). A failure counts as no. */
    void (*on_answer)(struct side_query *query, bool yes);
    bool is_open;

    /* Private. */
    struct side_conn *side_conn;
    struct side_query *prev, *next;
    bool yes;
    ev_idle answered; /* never started, only fed */
};

struct side_conn {
    struct ev_loop *loop;
    struct db_conn *conn; /* NULL while its owner cannot lend it */
    struct side_query *queries;
};

/* Yes is a true first column in the first row. `query` must last until it is answered. */
void side_query_send(struct side_conn *side_conn, const struct db_statement *statement,
                     struct side_query *query);

/* The connection has been closed. */
void side_conn_close(struct side_conn *side_conn);
