#include "api/auth/auth.h"

#include "api/auth/jwt.h"
#include "base/quote.h"
#include "base/worker.h"

#include <curl/curl.h>
#include <math.h>
#include <utlist.h>

/* Anyone can send an unknown `kid`, so the fetches that tokens cause are rationed. */
enum { FETCH_BURST = 3, SECONDS_PER_FETCH = 5, RETRY_S = 5 };

struct fetch {
    struct job job;
    atomic_bool cancelled;
    bool ok;
    struct jwks jwks;
    struct error err;
};

struct auth {
    struct ev_loop *loop;
    const struct settings *settings;
    struct identity *anonymous;

    struct jwks jwks;
    bool provider_down;
    struct worker worker;
    struct fetch fetch;
    ev_timer refresh;
    ev_tstamp ration_spent_until;
    struct auth_waiter *waiters;
    struct auth_waiter *waking; /* off `waiters`, and about to be called */
};

static bool check_settings(const struct settings *settings, struct error *err)
{
    if (!settings->jwt_secret && !settings->jwks && !settings->anon_role)
        return error_set(err, ERR_BAD_SETTING,
                         "set ROWCAST_JWT_SECRET or ROWCAST_JWKS, or ROWCAST_ANON_ROLE for "
                         "anonymous access only",
                         "no client could sign in");
    if (settings->jwks && !settings->jwt_audience)
        return error_set(
            err, ERR_BAD_SETTING,
            "set it to your app's `aud`: providers sign many apps' tokens with one key",
            "ROWCAST_JWKS needs ROWCAST_JWT_AUDIENCE");
    return true;
}

static struct identity *anonymous_new(const struct settings *settings)
{
    if (!settings->anon_role)
        return NULL;
    int index = 0;
    while (strcmp(settings->client_roles.items[index], settings->anon_role) != 0)
        index++;
    struct buf claims = {0};
    buf_add_str(&claims, "{\"role\":");
    quote_json_str(&claims, settings->anon_role);
    buf_add_char(&claims, '}');
    struct identity *identity =
        identity_new(settings->client_roles.items[index], index, claims.data, claims.len);
    buf_fini(&claims);
    return identity;
}

static enum jwt_verdict judge(const struct auth *auth, const char *token, struct auth_grant *grant,
                              struct error *err)
{
    if (!token && !auth->anonymous) {
        error_fill(err, ERR_UNAUTHENTICATED, "send a token; anonymous access is off",
                   "there is no token");
        return JWT_REFUSED;
    }
    if (!token) {
        *grant = (struct auth_grant){identity_ref(auth->anonymous), INFINITY};
        return JWT_VALID;
    }
    struct jwt_claims claims;
    enum jwt_verdict verdict =
        jwt_check(token, auth->settings, &auth->jwks, ev_time(), &claims, err);
    if (verdict != JWT_VALID)
        return verdict;
    const char *role = auth->settings->client_roles.items[claims.role_index];
    grant->identity = identity_new(role, claims.role_index, claims.text.data, claims.text.len);
    grant->expires_at = claims.expires_at;
    buf_fini(&claims.text);
    return JWT_VALID;
}

static void run_fetch(struct job *job)
{
    struct auth *auth = CONTAINER_OF(job, struct auth, fetch.job);
    struct fetch *fetch = &auth->fetch;
    fetch->ok = jwks_load(&fetch->jwks, auth->settings->jwks, &fetch->cancelled, &fetch->err);
}

static void schedule_refresh(struct auth *auth)
{
    double wait_s = (double)auth->settings->jwks_refresh_ms / 1000;
    ev_timer_set(&auth->refresh, auth->provider_down ? fmin(wait_s, RETRY_S) : wait_s, 0);
    ev_timer_start(auth->loop, &auth->refresh);
}

static void take_keys(struct auth *auth, struct fetch *fetch)
{
    bool loses_all = fetch->jwks.withdrawn && auth->jwks.keys.count;
    if (loses_all)
        jwks_fini(&auth->jwks);
    if (!fetch->ok && (!auth->provider_down || loses_all))
        log_failure(LEVEL_WARNING,
                    auth->jwks.keys.count ? "keeping the last signing keys" : "no signing keys",
                    &fetch->err);
    if (fetch->ok && (auth->provider_down || !auth->jwks.keys.count))
        log_info("loaded %zu signing keys from ROWCAST_JWKS", fetch->jwks.keys.count);
    auth->provider_down = !fetch->ok;
    if (fetch->ok) {
        jwks_fini(&auth->jwks);
        auth->jwks = fetch->jwks;
    }
}

static void on_fetched(struct job *job, bool stopping)
{
    struct auth *auth = CONTAINER_OF(job, struct auth, fetch.job);
    if (stopping) {
        jwks_fini(&auth->fetch.jwks);
        return;
    }
    take_keys(auth, &auth->fetch);
    schedule_refresh(auth);

    /* A callback may cancel other waiters, or wait again for a later fetch. */
    auth->waking = auth->waiters;
    auth->waiters = NULL;
    for (struct auth_waiter *waiter = auth->waking; waiter; waiter = waiter->next)
        waiter->list = &auth->waking;
    while (auth->waking) {
        struct auth_waiter *waiter = auth->waking;
        auth_cancel_wait(waiter);
        waiter->on_keys(waiter);
    }
}

static void start_fetch(struct auth *auth)
{
    ev_timer_stop(auth->loop, &auth->refresh);
    auth->fetch = (struct fetch){.job = {.run = run_fetch, .on_done = on_fetched}};
    worker_submit(&auth->worker, &auth->fetch.job);
}

static void on_refresh(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)events;
    start_fetch(CONTAINER_OF(timer, struct auth, refresh));
}

static bool take_fetch_ration(struct auth *auth)
{
    ev_tstamp now = ev_now(auth->loop);
    ev_tstamp spent_until = fmax(auth->ration_spent_until, now) + SECONDS_PER_FETCH;
    if (spent_until > now + FETCH_BURST * SECONDS_PER_FETCH)
        return false;
    auth->ration_spent_until = spent_until;
    return true;
}

static bool wait_for_keys(struct auth *auth, struct auth_waiter *waiter)
{
    if (!worker_is_busy(&auth->worker)) {
        if (!take_fetch_ration(auth))
            return false;
        start_fetch(auth);
    }
    auth_cancel_wait(waiter);
    waiter->list = &auth->waiters;
    DL_APPEND(auth->waiters, waiter);
    return true;
}

enum auth_outcome auth_check(struct auth *auth, const char *token, struct auth_waiter *waiter,
                             struct auth_grant *grant, struct error *err)
{
    enum jwt_verdict verdict = judge(auth, token, grant, err);
    if (verdict != JWT_KEY_UNKNOWN || !auth->settings->jwks)
        return verdict == JWT_VALID ? AUTH_GRANTED : AUTH_REFUSED;
    if (waiter && wait_for_keys(auth, waiter))
        return AUTH_WAITING;
    if (auth->provider_down || !auth->jwks.keys.count)
        error_fill(err, ERR_UNAVAILABLE, "try again shortly",
                   "the token's key is not known, and the signing keys cannot be fetched");
    return AUTH_REFUSED;
}

void auth_cancel_wait(struct auth_waiter *waiter)
{
    if (waiter->list)
        DL_DELETE(*waiter->list, waiter);
    waiter->list = NULL;
}

struct identity *auth_anonymous(const struct auth *auth)
{
    return auth->anonymous;
}

struct auth *auth_new(struct ev_loop *loop, const struct settings *settings, struct error *err)
{
    struct jwks jwks = {0};
    bool remote = settings->jwks && jwks_location_is_url(settings->jwks);
    if (!check_settings(settings, err) ||
        (settings->jwks && !remote && !jwks_load(&jwks, settings->jwks, NULL, err)))
        return NULL;

    struct auth *auth = mem_alloc(sizeof *auth);
    auth->loop = loop;
    auth->settings = settings;
    auth->anonymous = anonymous_new(settings);
    auth->jwks = jwks;
    ev_init(&auth->refresh, on_refresh);
    worker_init(&auth->worker, loop);
    curl_global_init(CURL_GLOBAL_DEFAULT);
    if (remote)
        start_fetch(auth);
    else if (settings->jwks)
        schedule_refresh(auth);
    return auth;
}

void auth_free(struct auth *auth)
{
    if (!auth)
        return;
    atomic_store(&auth->fetch.cancelled, true);
    worker_fini(&auth->worker);
    while (auth->waiters)
        auth_cancel_wait(auth->waiters);
    ev_timer_stop(auth->loop, &auth->refresh);
    curl_global_cleanup();
    jwks_fini(&auth->jwks);
    identity_unref(auth->anonymous);
    free(auth);
}

bool auth_check_blocking(const struct settings *settings, const char *token,
                         struct auth_grant *grant, struct error *err)
{
    struct auth auth = {.settings = settings, .anonymous = anonymous_new(settings)};
    bool granted = check_settings(settings, err) &&
                   (!settings->jwks || jwks_load(&auth.jwks, settings->jwks, NULL, err)) &&
                   judge(&auth, token, grant, err) == JWT_VALID;
    jwks_fini(&auth.jwks);
    identity_unref(auth.anonymous);
    return granted;
}
