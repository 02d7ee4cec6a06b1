/*
 * A watcher for a token's `exp`. It follows the wall clock and runs first in its loop turn, so no
 * result is delivered after that moment.
 */
#pragma once

#include <ev.h>
#include <math.h>

typedef void expiry_fn(struct ev_loop *loop, ev_periodic *expiry, int events);

static inline void expiry_init(ev_periodic *expiry, expiry_fn *on_expired)
{
    ev_init(expiry, on_expired);
    ev_set_priority(expiry, EV_MAXPRI);
}

/* INFINITY stops it. */
static inline void expiry_set(struct ev_loop *loop, ev_periodic *expiry, double expires_at)
{
    ev_periodic_stop(loop, expiry);
    if (isinf(expires_at))
        return;
    ev_periodic_set(expiry, expires_at, 0, NULL);
    ev_periodic_start(loop, expiry);
}
