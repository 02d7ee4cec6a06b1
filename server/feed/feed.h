/*
 * The durable change feed: one consumer, run from its start to a stop. See docs/feed.md.
 *
 * A source.h, which is journal/ or wal/, gives transactions in order, and chunks.h puts snapshots
 * between them. events.h gives each event its position.h, output.h makes it durable, and only then
 * does consumer.h store how far it has come. apply/ reads such lines back, with record.h.
 *
 * All of it blocks, and talks to PostgreSQL through session.h.
 */
#pragma once

#include "base/settings.h"
#include "feed/position.h"

#include <signal.h>

struct feed_request {
    const char *name;
    struct table_patterns tables;
    const char *out_path; /* NULL for standard output */
    bool once;
    bool no_snapshot;
    bool skip_gap;
    bool skip_partition_drops;
    struct table_patterns snapshot_again;
    struct position from;
    const volatile sig_atomic_t *stopping; /* ends the run after the current transaction */
};

/* Once it has connected, and unless it runs `once`, it waits out an outage. */
MUST_CHECK bool feed_run(const struct settings *settings, struct feed_request request,
                         struct error *err);
