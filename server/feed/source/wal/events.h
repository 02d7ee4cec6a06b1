/*
 * Turns pgoutput's changes into events. Beginning and committing their group is the caller's job.
 * Events may have holes (values.h) until wal_events_finish(), and must not be flushed before it.
 */
#pragma once

#include "feed/consumer.h"
#include "feed/source/wal/relation.h"

struct wal_events {
    struct consumer *consumer;
    struct wal_relation *relations; /* one for each of the consumer's tables */
    struct wal_relation *described; /* since the last change; a partition of it may follow */
    Oid partition;                  /* that followed, or 0 */
    struct values values;
    uint64_t change; /* counts through the transaction */
};

void wal_events_init(struct wal_events *events, struct consumer *consumer);
void wal_events_fini(struct wal_events *events);

/* Ignores all but relations, changes and truncations. It flushes the output when that is full. */
MUST_CHECK bool wal_events_write(struct wal_events *events, const struct pgoutput_message *message,
                                 struct error *err);

/* Completes what was written, so that others may flush it. */
MUST_CHECK bool wal_events_finish(struct wal_events *events, struct error *err);
