/*
 * Waits for the frames of a consumer's slot.
 *
 * A PostgreSQL that shuts down waits until each stream has read all that it was sent, and a feed
 * whose destination is blocked reads nothing. But PostgreSQL ends ordinary sessions first. So the
 * stream is tied to one of those, and is cut when that ends.
 */
#pragma once

#include "db/dead_link.h"
#include "db/replication.h"

struct slot_stream {
    struct replication link;
    struct link_tie *tie;
    struct link_wait wait;
};

/* Takes `conn`, which is streaming. `session` is the ordinary session that it is tied to. */
void slot_stream_init(struct slot_stream *stream, PGconn *conn, PGconn *session);

/* Does not wait: `*got` says whether one had come. It lasts until the next call. */
MUST_CHECK bool slot_stream_next(struct slot_stream *stream, struct replication_frame *frame,
                                 bool *got, struct error *err);

/* Waits a moment for more. */
MUST_CHECK bool slot_stream_wait(struct slot_stream *stream, struct error *err);

/* With `gently`, PostgreSQL reads the last confirmation before it lets go of the slot. */
void slot_stream_close(struct slot_stream *stream, bool gently);
