/*
 * Where a consumer's transactions come from: the journal or the WAL. Everything here blocks.
 *
 * Three positions trail each other, and a crash between any two repeats events but loses none:
 *
 *   delivered   The last commit that the source has written to the output.
 *   stored      What the destination has acknowledged, in the consumer's row. A start goes on here.
 *   confirmed   What the source may discard. It is told only after the store.
 */
#pragma once

#include "base/settings.h"
#include "feed/consumer.h"

#include <signal.h>

struct source {
    const struct source_kind *kind;
    struct consumer *consumer;
    const struct settings *settings;
    const volatile sig_atomic_t *stopping;
    struct position delivered_before; /* as far as this process or the destination remembers */
    int64_t stored_us;

    uint64_t passed; /* the source holds nothing more for the consumer up to here */
    bool resumed;    /* it has reached the position that it was opened at */

    /* The outcome of `set_barrier`. */
    bool arrived;
    bool overtaken;      /* the snapshot sees a change to the table that is not written yet */
    struct position cut; /* a chunk may follow this */
};

struct source_kind {
    size_t size;            /* of the struct that begins with struct source */
    uint64_t worth_storing; /* how far `passed` must move, when no event comes with it */

    /* Makes sure that changes to the consumer's tables are kept. */
    bool (*capture)(struct source *source, struct error *err);

    /*
     * Starts after `*from`, or fails with ERR_FEED_GAP. For a new consumer that is no position,
     * and becomes the present one.
     */
    bool (*open)(struct source *source, struct position *from, struct error *err);

    /*
     * Makes `step` stop, with `arrived` set, once it has written what is committed now. Given a
     * `reader`, it has that take a snapshot, and writes nothing that the snapshot does not see.
     */
    bool (*set_barrier)(struct source *source, PGconn *reader, Oid table, struct error *err);

    /* Writes some of what has come, or waits a moment for more. */
    bool (*step)(struct source *source, struct error *err);

    /* Fails if the source must not go on. It precedes each store. May be NULL. */
    bool (*check)(struct source *source, struct error *err);

    /* The consumer has stored its position. May be NULL. */
    bool (*confirm)(struct source *source, struct error *err);

    void (*close)(struct source *source);
};

extern const struct source_kind journal_source, wal_source;

MUST_CHECK bool source_check(struct source *source, struct error *err);

/* Stores the consumer's position, unless this is a bad moment to. */
MUST_CHECK bool source_store(struct source *source, struct error *err);

/* One step. It flushes what that wrote, and stores the position now and then. */
MUST_CHECK bool source_advance(struct source *source, struct error *err);

/* Sets a barrier, and advances until it has arrived or is to stop. */
MUST_CHECK bool source_catch_up(struct source *source, PGconn *reader, Oid table,
                                struct error *err);

/* It was asked to stop, and is between transactions. */
bool source_should_stop(const struct source *source);
