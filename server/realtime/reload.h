/*
 * Reads of whole results: first reads, refills of windows, and whatever keys cannot update. They
 * come last in a round and take over its transaction. The next round waits for a few cheap ones;
 * otherwise it starts on another connection, and the reloaded views catch up with it afterwards.
 */
#pragma once

#include "realtime/engine.h"

/* Takes `conn` and `reader`. Chooses the views that round `round` reloads, and starts on them. */
void reload_start(struct hub *hub, struct db_conn *conn, struct reader *reader, uint64_t round);

/* Queues the parked views again, except those that still wait for a schema check. */
void reload_unpark(struct hub *hub);
