/*
 * Turns the journal's rows into events. Their JSON was made when they were written and is only
 * copied here. Each row names the shape that its table had then.
 */
#pragma once

#include "feed/consumer.h"

struct journal_events {
    struct consumer *consumer;
    struct stored_shape *shapes; /* by id */
    struct buf shape_ids;        /* as an SQL array */
    struct position position;    /* of the transaction being written */
};

/* `query` is sql/journal_changes.sql. It runs on the consumer's connection, in its transaction. */
MUST_CHECK bool journal_events_write(struct journal_events *events, uint64_t history,
                                     const char *query, struct error *err);

void journal_events_fini(struct journal_events *events);
