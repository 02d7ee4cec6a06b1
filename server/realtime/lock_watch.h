/*
 * Cancels a read that waits for a lock. lock_timeout would do, but an exception handler in a
 * policy's helper takes that for an answer, whereas WHEN OTHERS lets a cancellation through.
 */
#pragma once

#include "cdc/lookout.h"

/* A transaction. A cancellation can arrive late, when a pooler has lent the backend to others. */
struct watched {
    int64_t pid, began_us;
};

struct lock_watch {
    struct watched target;
    bool has_cancelled; /* since it was started */

    /* The watch's own. */
    struct lookout *lookout;
    ev_timer timer;
    struct question question;
    void (*on_stopped)(struct lock_watch *watch);
};

void lock_watch_start(struct lock_watch *watch, struct lookout *lookout);

/* Calls back, usually at once, when no cancellation is on its way. Needs no start before it. */
void lock_watch_stop(struct lock_watch *watch, void (*on_stopped)(struct lock_watch *watch));
