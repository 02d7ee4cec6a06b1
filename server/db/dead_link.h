/*
 * Notices, for code that blocks, a connection that has gone silent.
 *
 * Behind a proxy TCP cannot tell, and neither can a time limit, since a lock or a huge transaction
 * may take any time. So after five seconds of silence a second connection asks PostgreSQL whether
 * anything of ours is at work. If not, or if PostgreSQL is gone, the first one is cut, and libpq
 * reports it lost. (On the event loop every statement has a time limit, and conn.h applies that.)
 */
#pragma once

#include "db/libpq.h"

/* One wait for an answer. A zeroed one is ready for use. */
struct link_wait {
    int silent_ms;
    struct link_probe *probe;
};

/* Waits a tenth of a second at most. True if libpq can read or send more, or has lost `conn`. */
bool link_wait(struct link_wait *wait, PGconn *conn);
void link_wait_fini(struct link_wait *wait);

/* Waits as long as it takes, and reads what has come. False if the connection is lost. */
MUST_CHECK bool link_read(PGconn *conn);

/* Cuts `conn` when the server closes `leader`, whatever the calling thread is waiting for. */
struct link_tie *link_tie(PGconn *conn, PGconn *leader);
void link_untie(struct link_tie *tie);
