/* The connection that streams a slot: frames in, status out, and noticing that it has gone silent.
 */
#pragma once

#include "cdc/wal/replication.h"
#include "db/libpq.h"

struct slot_stream {
    PGconn *conn;
    const uint64_t *stored; /* PostgreSQL may let go of the WAL before this */
    uint64_t received;
    int quiet_ms;
    char *data; /* of the latest frame */
};

/* Does not wait: `*got` says whether one had come. It lasts until the next call. */
MUST_CHECK bool slot_stream_next(struct slot_stream *stream, struct replication_frame *frame,
                                 bool *got, struct error *err);

/* Waits a moment for more. */
MUST_CHECK bool slot_stream_wait(struct slot_stream *stream, struct error *err);

/* Tells PostgreSQL what is stored. */
MUST_CHECK bool slot_stream_confirm(struct slot_stream *stream, struct error *err);

/* With `gently`, PostgreSQL reads the last confirmation before it lets go of the slot. */
void slot_stream_close(struct slot_stream *stream, bool gently);
