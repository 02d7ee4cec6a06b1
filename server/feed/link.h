/*
 * Notices a connection that has gone silent. Behind a proxy TCP cannot tell, and neither can a time
 * limit, since a lock or a huge transaction may take any time. So a new connection asks PostgreSQL.
 */
#pragma once

#include "db/libpq.h"

enum { LINK_PATIENCE_MS = 5000 };

/* Whether input has come by `timeout_ms`. */
bool link_poll(PGconn *conn, int timeout_ms);

/* Cuts `conn`, which owes an answer, if PostgreSQL is gone or idle. libpq then reports it lost. */
void link_cut_if_dead(PGconn *conn);

/* Waits until it can send or read more, and does. False if the connection is lost. */
MUST_CHECK bool link_read(PGconn *conn);

/* PQgetResult(), waiting in that way. */
PGresult *link_next_result(PGconn *conn);

/* Keeps the same watch from a thread, around calls that block in libpq itself. */
struct link_guard *link_guard_start(PGconn *conn);

/* Cuts `conn` as soon as the server closes `leader`, whatever the calling thread is waiting for. */
struct link_guard *link_guard_tie(PGconn *conn, PGconn *leader);

void link_guard_stop(struct link_guard *guard);
