#include "api/auth/auth.h"

#include "api/auth/jwt.h"
#include "api/auth/provider.h"
#include "base/json_writer.h"

#include <assert.h>
#include <curl/curl.h>
#include <math.h>
#include <utlist.h>

struct auth {
    struct ev_loop *loop;
    const struct settings *settings;
    struct identity *anonymous;
    struct jwks *key_sets;      /* one for each entry of ROWCAST_JWKS */
    struct provider *providers; /* likewise; NULL in a check that blocks */
    struct auth_lease *leases;
};

/* Each key set signs for one issuer only, or one provider could pose as another (RFC 8725, 3.8). */
static bool check_issuers(const struct settings *settings, struct error *err)
{
    static const char hint[] = "list the issuer of each key set, in the same order; a key set "
                               "that serves two issuers is listed twice";
    const struct text_list *issuers = &settings->jwt_issuers;
    size_t set_count = settings->jwks.count;
    if ((set_count > 1 && issuers->count < set_count) ||
        (set_count && issuers->count > set_count && !settings->jwt_secret))
        return error_set(err, ERR_BAD_SETTING, hint,
                         "ROWCAST_JWKS lists %zu and ROWCAST_JWT_ISSUER lists %zu", set_count,
                         issuers->count);

    for (size_t i = 0; i < issuers->count; i++)
        if (text_list_find(issuers, issuers->items[i]) != (int)i)
            return error_set(err, ERR_BAD_SETTING, hint, "ROWCAST_JWT_ISSUER lists %s twice",
                             issuers->items[i]);
    return true;
}

static bool check_settings(const struct settings *settings, struct error *err)
{
    if (!settings->jwt_secret && !settings->jwks.count && !settings->anon_role)
        return error_set(err, ERR_BAD_SETTING,
                         "set ROWCAST_JWT_SECRET or ROWCAST_JWKS, or ROWCAST_ANON_ROLE for "
                         "anonymous access only",
                         "no client could sign in");
    if (settings->jwks.count && !settings->jwt_audiences.count && !settings->jwt_issuers.count)
        return error_set(err, ERR_BAD_SETTING,
                         "providers sign many apps' tokens with one key: set it to your app's "
                         "`aud`, or set ROWCAST_JWT_ISSUER if its tokens have none",
                         "ROWCAST_JWKS needs ROWCAST_JWT_AUDIENCE");
    return check_issuers(settings, err);
}

static struct identity *anonymous_new(const struct settings *settings)
{
    if (!settings->anon_role)
        return NULL;
    int index = text_list_find(&settings->client_roles, settings->anon_role);
    assert(index >= 0);

    struct buf claims = {0};
    json_begin_object(&claims, NULL);
    json_put_text(&claims, "role", settings->anon_role);
    json_end_object(&claims);

    struct identity *identity =
        identity_new(settings->client_roles.items[index], index, claims.data, claims.len);
    buf_fini(&claims);
    return identity;
}

static bool grant_anonymous(const struct auth *auth, bool has_token, struct auth_grant *grant,
                            struct error *err)
{
    if (!auth->anonymous && has_token)
        return error_set(err, ERR_UNAUTHENTICATED,
                         "it needs a role in the claim that ROWCAST_ROLE_CLAIM names, or a `sub` "
                         "and ROWCAST_DEFAULT_ROLE",
                         "the token leads to no role, and anonymous access is off");
    if (!auth->anonymous)
        return error_set(err, ERR_UNAUTHENTICATED, "send a token; anonymous access is off",
                         "there is no token");
    *grant = (struct auth_grant){.identity = identity_ref(auth->anonymous), .expires_at = INFINITY};
    return true;
}

/* With JWT_KEY_UNKNOWN, `grant` has only the key set that lacks the key. */
static enum jwt_verdict judge(const struct auth *auth, const char *token, struct auth_grant *grant,
                              struct error *err)
{
    if (!token)
        return grant_anonymous(auth, false, grant, err) ? JWT_VALID : JWT_REFUSED;

    struct jwt_claims claims;
    enum jwt_verdict verdict =
        jwt_check(token, auth->settings, auth->key_sets, ev_time(), &claims, err);
    *grant = (struct auth_grant){.expires_at = claims.expires_at,
                                 .key_fingerprint = claims.key_fingerprint,
                                 .key_set = claims.key_set};
    if (verdict != JWT_VALID)
        return verdict;

    if (claims.role_index == ROLE_NONE) {
        verdict = grant_anonymous(auth, true, grant, err) ? JWT_VALID : JWT_REFUSED;
    } else {
        grant->identity = identity_new(auth->settings->client_roles.items[claims.role_index],
                                       claims.role_index, claims.text.data, claims.text.len);
        grant->identity->subject = claims.subject;
    }
    buf_fini(&claims.text);
    return verdict;
}

enum auth_outcome auth_check(struct auth *auth, const char *token, struct auth_waiter *waiter,
                             struct auth_grant *grant, struct error *err)
{
    enum jwt_verdict verdict = judge(auth, token, grant, err);
    if (verdict != JWT_KEY_UNKNOWN)
        return verdict == JWT_VALID ? AUTH_GRANTED : AUTH_REFUSED;

    assert((size_t)grant->key_set < auth->settings->jwks.count);
    struct provider *provider = &auth->providers[grant->key_set];
    if (waiter && provider_wait(provider, waiter))
        return AUTH_WAITING;
    if (provider->is_down || !provider->jwks->keys.count)
        error_fill(err, ERR_UNAVAILABLE, "try again shortly",
                   "the token's key is not known, and the signing keys cannot be fetched");
    return AUTH_REFUSED;
}

/* A withdrawn key has the code of an expired token too: the client's remedy is the same. */
static void end_lease(struct auth_lease *lease, const char *why)
{
    struct error err;
    error_fill(&err, ERR_TOKEN_EXPIRED, "send a fresh token to continue", "%s", why);
    auth_lease_release(lease);
    lease->on_ended(lease, &err);
}

static void on_expired(struct ev_loop *loop, ev_periodic *expiry, int events)
{
    (void)loop, (void)events;
    end_lease(CONTAINER_OF(expiry, struct auth_lease, expiry), "the token has expired");
}

static void end_leases_of_withdrawn_keys(void *context)
{
    struct auth *auth = context;
    struct auth_lease *lease, *next;
    DL_FOREACH_SAFE (auth->leases, lease, next)
        if (lease->key_fingerprint &&
            !jwks_has_key(&auth->key_sets[lease->key_set], lease->key_fingerprint))
            end_lease(lease, "the key that signed the token has been withdrawn");
}

void auth_lease_hold(struct auth_lease *lease, struct auth *auth, const struct auth_grant *grant)
{
    auth_lease_release(lease);
    lease->auth = auth;
    lease->key_fingerprint = grant->key_fingerprint;
    lease->key_set = grant->key_set;
    DL_APPEND(auth->leases, lease);

    /* It follows the wall clock and runs first in its loop turn, so nothing is sent after `exp`. */
    ev_periodic_init(&lease->expiry, on_expired, grant->expires_at, 0, NULL);
    ev_set_priority(&lease->expiry, EV_MAXPRI);
    if (!isinf(grant->expires_at))
        ev_periodic_start(auth->loop, &lease->expiry);
}

void auth_lease_release(struct auth_lease *lease)
{
    if (!lease->auth)
        return;
    ev_periodic_stop(lease->auth->loop, &lease->expiry);
    DL_DELETE(lease->auth->leases, lease);
    lease->auth = NULL;
}

struct identity *auth_anonymous(const struct auth *auth)
{
    return auth->anonymous;
}

/* Files are always read now, so that a wrong path stops the start. Call fini() even if it fails. */
static bool init(struct auth *auth, const struct settings *settings, bool fetches_urls,
                 struct error *err)
{
    const struct text_list *locations = &settings->jwks;
    auth->settings = settings;
    auth->anonymous = anonymous_new(settings);
    auth->key_sets = mem_alloc((locations->count + 1) * sizeof *auth->key_sets);

    bool ok = check_settings(settings, err);
    for (size_t i = 0; ok && i < locations->count; i++)
        if (fetches_urls || !jwks_location_is_url(locations->items[i]))
            ok = jwks_load(&auth->key_sets[i], locations->items[i], NULL, err);
    return ok;
}

static void fini(struct auth *auth)
{
    for (size_t i = 0; i < auth->settings->jwks.count; i++)
        jwks_fini(&auth->key_sets[i]);
    free(auth->key_sets);
    identity_unref(auth->anonymous);
}

struct auth *auth_new(struct ev_loop *loop, const struct settings *settings, struct error *err)
{
    struct auth *auth = mem_alloc(sizeof *auth);
    if (!init(auth, settings, false, err)) {
        fini(auth);
        free(auth);
        return NULL;
    }

    curl_global_init(CURL_GLOBAL_DEFAULT);
    auth->loop = loop;
    auth->providers = mem_alloc((settings->jwks.count + 1) * sizeof *auth->providers);
    for (size_t i = 0; i < settings->jwks.count; i++) {
        auth->providers[i] = (struct provider){.location = settings->jwks.items[i],
                                               .jwks = &auth->key_sets[i],
                                               .on_refreshed = end_leases_of_withdrawn_keys,
                                               .context = auth};
        provider_start(&auth->providers[i], loop, settings->jwks_refresh_ms);
    }
    return auth;
}

void auth_free(struct auth *auth)
{
    if (!auth)
        return;
    assert(!auth->leases);

    for (size_t i = 0; i < auth->settings->jwks.count; i++)
        provider_stop(&auth->providers[i]);
    free(auth->providers);
    curl_global_cleanup();
    fini(auth);
    free(auth);
}

bool auth_check_blocking(const struct settings *settings, const char *token,
                         struct auth_grant *grant, struct error *err)
{
    struct auth auth = {0};
    bool granted = init(&auth, settings, true, err) && judge(&auth, token, grant, err) == JWT_VALID;
    fini(&auth);
    return granted;
}
