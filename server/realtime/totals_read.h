/*
 * Keeps an aggregate's view current by reading only the changed rows (diff/totals.h). It reads them
 * twice as the view's identity, in the previous snapshot and in this one, so the policies decide
 * what is taken off and what is added. A key that did not really change adds up to nothing.
 *
 * A full read of a large table outlasts several rounds, and their snapshots are gone by its end. So
 * the rounds *follow* such a view: they read every changed key for it, and keep the answers until
 * the totals have come.
 */
#pragma once

#include "realtime/diff/totals.h"
#include "realtime/route/changeset.h"

struct view;
struct views;

/* One round's changed rows, as they were and as they are. */
struct totals_step {
    uint64_t round;
    PGresult *rows[MOMENT_COUNT];
};

/* A view's. A zeroed one is ready. */
struct running_totals {
    struct totals *totals; /* NULL if the latest full read gave none */
    VEC(struct totals_step) steps;
    size_t step_bytes;
    uint64_t followed_round; /* the latest that has queued its reads */
    uint64_t lost_round;     /* the latest whose step is missing */
};

/* After each full read. */
void running_totals_load(struct running_totals *running, const struct plan *plan,
                         const PGresult *rows);

void running_totals_fini(struct running_totals *running);

/* For a CHANGED view. `readers[BEFORE]` is NULL without a previous snapshot. */
void totals_read_queue(struct view *view, struct changeset *changeset,
                       struct reader *const readers[MOMENT_COUNT]);

/* For the aggregates whose full reads began in earlier rounds. */
void totals_reads_follow(struct views *views, struct changeset *changeset,
                         struct reader *const readers[MOMENT_COUNT]);
