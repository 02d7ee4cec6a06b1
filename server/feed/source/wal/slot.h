/*
 * A WAL consumer's permanent slot, and the publication of the same name. From PostgreSQL 17 on it
 * is a failover slot: a standby with sync_replication_slots keeps a copy, and the feed goes on
 * there.
 *
 * A PostgreSQL that shuts down waits until each stream has read all that it was sent, and a feed
 * whose destination is blocked reads nothing. But PostgreSQL ends ordinary sessions first. So the
 * slot's stream is tied to one of those, and is cut when that ends.
 */
#pragma once

#include "base/settings.h"
#include "db/dead_link.h"
#include "db/replication.h"
#include "feed/consumer.h"

/* Publishes the consumer's tables. It refuses one whose updates that would make fail. */
MUST_CHECK bool slot_publish(struct consumer *consumer, const struct settings *settings,
                             struct error *err);

/* Fails if PostgreSQL would take the slot's stream for a synchronous standby. */
MUST_CHECK bool slot_check_not_synchronous(PGconn *db, struct error *err);

/* Makes the slot, and gives the LSN from which it has every commit. */
MUST_CHECK bool slot_create(struct consumer *consumer, uint64_t *start, struct error *err);

/* Fails with ERR_FEED_GAP unless the slot still has every commit from `start` on. */
MUST_CHECK bool slot_check(struct consumer *consumer, uint64_t start, struct error *err);

/* Either may be gone already. */
MUST_CHECK bool slot_drop(struct consumer *consumer, struct error *err);

struct slot_stream {
    struct replication link;
    struct link_tie *tie;
    struct link_wait wait;
};

MUST_CHECK bool slot_stream_open(struct slot_stream *stream, struct consumer *consumer,
                                 const struct settings *settings, uint64_t start,
                                 struct error *err);

/* Does not wait: `*got` says whether one had come. It lasts until the next call. */
MUST_CHECK bool slot_stream_next(struct slot_stream *stream, struct replication_frame *frame,
                                 bool *got, struct error *err);

/* Waits a moment for more. */
MUST_CHECK bool slot_stream_wait(struct slot_stream *stream, struct error *err);

/* With `gently`, PostgreSQL reads the last confirmation before it lets go of the slot. */
void slot_stream_close(struct slot_stream *stream, bool gently);
