/*
 * Cancels a read that waits for a lock. lock_timeout would do, but an exception handler in a
 * policy's helper takes that for an answer, whereas WHEN OTHERS lets a cancellation through.
 */
#pragma once

#include "cdc/lookout.h"

struct lock_watch {
    int64_t backend_pid;
    bool has_cancelled; /* since it was started */

    /* The watch's own. */
    struct lookout *lookout;
    ev_timer timer;
    struct question question;
    void (*on_stopped)(struct lock_watch *watch);
};

void lock_watch_start(struct lock_watch *watch, struct lookout *lookout);

/* Calls back, usually at once, when no cancellation is on its way. It need not have been started.
 */
void lock_watch_stop(struct lock_watch *watch, void (*on_stopped)(struct lock_watch *watch));
