/*
 * Asks PostgreSQL what a reading transaction cannot, because its snapshot is too old or it is
 * waiting. The questions go over capture's listening connection, so they must be quick.
 */
#pragma once

#include "db/conn.h"

struct question {
    /* Runs once, never inside lookout_ask(). A failure counts as no. */
    void (*on_answer)(struct question *question, bool yes);
    bool is_open;

    /* The lookout's own. */
    struct lookout *lookout;
    struct question *prev, *next;
    bool yes;
    ev_idle answered; /* never started, only fed */
};

struct lookout {
    struct ev_loop *loop;
    struct db_conn *conn; /* NULL while capture is not live */
    struct question *questions;
};

/* Yes is a true first column in the first row. `question` must last until it is answered. */
void lookout_ask(struct lookout *lookout, const struct db_statement *statement,
                 struct question *question);

/* The connection has been closed. */
void lookout_leave(struct lookout *lookout);
