/*
 * A WAL consumer's permanent slot, and the publication of the same name. From PostgreSQL 17 on it
 * is a failover slot: a standby with sync_replication_slots keeps a copy, and the feed goes on
 * there.
 */
#pragma once

#include "base/settings.h"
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

/* A connection that streams the slot. The caller closes it. */
MUST_CHECK PGconn *slot_connect(struct consumer *consumer, const struct settings *settings,
                                uint64_t start, struct error *err);

/* Either may be gone already. */
MUST_CHECK bool slot_drop(struct consumer *consumer, struct error *err);
