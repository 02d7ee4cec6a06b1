/*
 * A database's consumers, seen from outside: which there are, how far each is behind, and what
 * PostgreSQL keeps for it. One query, sql/registry.sql, answers all of that. Everything here
 * blocks.
 */
#pragma once

#include "feed/consumer.h"

/* Appends a table for people and for awk. */
MUST_CHECK bool registry_list(const struct settings *settings, struct buf *out, struct error *err);

/* Refuses one that is running. */
MUST_CHECK bool registry_drop(const struct settings *settings, const char *name, struct error *err);

/* The same for a consumer that is locked and loaded. */
bool registry_remove(struct consumer *consumer, struct error *err);

struct lag {
    int64_t lag_bytes; /* of WAL or journal that the consumer has not stored a position after */
    int64_t retained_bytes; /* that cannot be removed because of it */
};

/* Fails if there is no such consumer, or it has not started. */
MUST_CHECK bool registry_measure_lag(PGconn *db, const char *name, struct lag *lag,
                                     struct error *err);

/* What was last reported. A zeroed one is nothing. */
struct stopped_consumers {
    int consumers;
    int64_t retained_bytes;
};

/* Warns of stopped consumers that hold WAL: when there are more of them, or it has doubled. */
MUST_CHECK bool registry_report_stopped(PGconn *db, struct stopped_consumers *reported,
                                        struct error *err);
