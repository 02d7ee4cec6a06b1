#include "api/auth/provider.h"

#include "base/log.h"

#include <math.h>
#include <utlist.h>

/* Anyone can send an unknown `kid`, so the fetches that tokens cause are rationed. */
enum { FETCH_BURST = 3, SECONDS_PER_FETCH = 5, RETRY_S = 5 };

static void run_fetch(struct job *job)
{
    struct provider *provider = CONTAINER_OF(job, struct provider, fetch.job);
    struct fetch *fetch = &provider->fetch;
    fetch->ok = jwks_load(&fetch->jwks, provider->location, &fetch->cancelled, &fetch->err);
}

static void schedule_refresh(struct provider *provider)
{
    double wait_s = provider->is_down ? fmin(provider->refresh_s, RETRY_S) : provider->refresh_s;
    ev_timer_set(&provider->refresh, wait_s, 0);
    ev_timer_start(provider->loop, &provider->refresh);
}

static void take_keys(struct provider *provider, struct fetch *fetch)
{
    struct jwks *jwks = provider->jwks;
    bool had_keys = jwks->keys.count > 0;
    if (fetch->ok || fetch->jwks.withdrawn) {
        jwks_fini(jwks);
        *jwks = fetch->jwks;
    }

    /* Only changes are logged, since a provider that is down is asked every few seconds. */
    if (fetch->ok && (provider->is_down || !had_keys))
        log_info("loaded %zu signing keys from ROWCAST_JWKS", jwks->keys.count);
    if (!fetch->ok && (!provider->is_down || (had_keys && !jwks->keys.count)))
        log_failure(LEVEL_WARNING,
                    jwks->keys.count ? "keeping the last signing keys" : "no signing keys",
                    &fetch->err);
    provider->is_down = !fetch->ok;
}

/* A callback may cancel other waiters, or wait again for a later fetch. */
static void wake_waiters(struct provider *provider)
{
    provider->waking = provider->waiters;
    provider->waiters = NULL;
    for (struct auth_waiter *waiter = provider->waking; waiter; waiter = waiter->next)
        waiter->list = &provider->waking;

    while (provider->waking) {
        struct auth_waiter *waiter = provider->waking;
        auth_cancel_wait(waiter);
        waiter->on_keys(waiter);
    }
}

static void on_fetched(struct job *job, bool stopping)
{
    struct provider *provider = CONTAINER_OF(job, struct provider, fetch.job);
    if (stopping) {
        jwks_fini(&provider->fetch.jwks);
        return;
    }

    take_keys(provider, &provider->fetch);
    schedule_refresh(provider);
    provider->on_refreshed(provider->context);
    wake_waiters(provider);
}

static void start_fetch(struct provider *provider)
{
    ev_timer_stop(provider->loop, &provider->refresh);
    provider->fetch = (struct fetch){.job = {.run = run_fetch, .on_done = on_fetched}};
    worker_submit(&provider->worker, &provider->fetch.job);
}

static void on_refresh(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)events;
    start_fetch(CONTAINER_OF(timer, struct provider, refresh));
}

static bool take_fetch_ration(struct provider *provider)
{
    ev_tstamp now = ev_now(provider->loop);
    ev_tstamp spent_until = fmax(provider->ration_spent_until, now) + SECONDS_PER_FETCH;
    if (spent_until > now + FETCH_BURST * SECONDS_PER_FETCH)
        return false;
    provider->ration_spent_until = spent_until;
    return true;
}

bool provider_wait(struct provider *provider, struct auth_waiter *waiter)
{
    if (!worker_is_busy(&provider->worker)) {
        if (!take_fetch_ration(provider))
            return false;
        start_fetch(provider);
    }

    auth_cancel_wait(waiter);
    waiter->list = &provider->waiters;
    DL_APPEND(provider->waiters, waiter);
    return true;
}

void auth_cancel_wait(struct auth_waiter *waiter)
{
    if (waiter->list)
        DL_DELETE(*waiter->list, waiter);
    waiter->list = NULL;
}

void provider_start(struct provider *provider, struct ev_loop *loop, long refresh_ms)
{
    provider->loop = loop;
    provider->refresh_s = (double)refresh_ms / 1000;
    ev_init(&provider->refresh, on_refresh);
    worker_init(&provider->worker, loop);

    if (provider->jwks->keys.count)
        schedule_refresh(provider);
    else
        start_fetch(provider);
}

void provider_stop(struct provider *provider)
{
    atomic_store(&provider->fetch.cancelled, true);
    worker_fini(&provider->worker);
    while (provider->waiters)
        auth_cancel_wait(provider->waiters);
    ev_timer_stop(provider->loop, &provider->refresh);
}
