/*
 * The durable change feed: one consumer, run from its start to a stop. See docs/feed.md.
 *
 * A source.h, which is journal/ or wal/, gives transactions in order, and chunks.h puts snapshots
 * between them. events.h gives each event its position.h, output.h hands it to a sink/, and only
 * when the destination has acknowledged it does consumer.h store how far it has come. apply/ reads
 * such lines back, with record.h.
 *
 * There is one way to recover from an outage of the source or the destination: close everything,
 * and start again from the stored position, as a new process would.
 *
 * All of it blocks, and talks to PostgreSQL through db/blocking.h.
 */
#pragma once

#include "base/settings.h"
#include "feed/position.h"
#include "feed/status.h"

#include <signal.h>

struct feed_request {
    const char *name;
    struct table_patterns tables;
    const char *to_url, *out_path; /* at most one; with neither, standard output */
    bool once;
    bool no_snapshot;
    bool skip_gap;
    bool skip_partition_drops;
    struct table_patterns snapshot_again;
    struct text_list skipped_rows;
    struct position from;
    const volatile sig_atomic_t *stopping; /* ends the run after the current transaction */
};

/*
 * It waits out an outage of the destination. It does the same for the source once it has connected,
 * unless it runs `once`.
 */
MUST_CHECK bool feed_run(const struct settings *settings, struct feed_request request,
                         struct feed_status *status, struct error *err);
