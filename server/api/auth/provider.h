/*
 * Keeps one entry of ROWCAST_JWKS fresh. It is read again on a timer, and when a token names a key
 * that it lacks. Each provider has its own thread, so one that is slow delays only its own users.
 *
 * While a provider cannot be reached, or answers with something that is no key set, its last keys
 * stay in use. Any key set that it does give replaces them, even one with no usable key.
 */
#pragma once

#include "api/auth/jwks.h"
#include "api/auth/waiter.h"
#include "base/worker.h"

struct provider {
    /* The owner sets these four before provider_start(). */
    const char *location;
    struct jwks *jwks;
    void (*on_refreshed)(void *context); /* the keys may have changed; waiters are called next */
    void *context;

    struct ev_loop *loop;
    double refresh_s;
    bool is_down;
    ev_timer refresh;
    ev_tstamp ration_spent_until;
    struct auth_waiter *waiters;
    struct auth_waiter *waking; /* off `waiters`, and about to be called */

    struct worker worker;
    struct fetch {
        struct job job;
        atomic_bool cancelled;
        bool ok;
        struct jwks jwks;
        struct error err;
    } fetch;
};

/* Fetches at once unless `jwks` already has keys. */
void provider_start(struct provider *provider, struct ev_loop *loop, long refresh_ms);

/* Waiters are dropped without their callbacks. The keys stay the owner's. */
void provider_stop(struct provider *provider);

/* Enlists `waiter` for the end of a fetch. False if tokens have caused too many of late. */
MUST_CHECK bool provider_wait(struct provider *provider, struct auth_waiter *waiter);
