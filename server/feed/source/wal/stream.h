/*
 * The connection that streams a slot: frames in, status out, and noticing that it has gone silent.
 *
 * A PostgreSQL that shuts down waits until each stream has read all that it was sent, and a feed
 * whose destination is blocked reads nothing. But PostgreSQL ends ordinary sessions first. So the
 * stream is tied to one of those, and is cut when that ends.
 */
#pragma once

#include "cdc/wal/replication.h"
#include "db/libpq.h"

struct slot_stream {
    PGconn *conn;
    struct link_guard *tie;
    uint64_t received;
    int quiet_ms;
    char *data; /* of the latest frame */
};

/* Takes `conn`, which is streaming. `session` is the ordinary session that it is tied to. */
void slot_stream_init(struct slot_stream *stream, PGconn *conn, PGconn *session);

/* Does not wait: `*got` says whether one had come. It lasts until the next call. */
MUST_CHECK bool slot_stream_next(struct slot_stream *stream, struct replication_frame *frame,
                                 bool *got, struct error *err);

/* Waits a moment for more. */
MUST_CHECK bool slot_stream_wait(struct slot_stream *stream, struct error *err);

/* Lets PostgreSQL discard the WAL before `stored`. Mind the second rule in replication.h. */
MUST_CHECK bool slot_stream_confirm(struct slot_stream *stream, uint64_t stored, struct error *err);

/* With `gently`, PostgreSQL reads the last confirmation before it lets go of the slot. */
void slot_stream_close(struct slot_stream *stream, bool gently);
