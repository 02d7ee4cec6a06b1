/*
 * Turns a client's token into the identity that its statements run as.
 *
 * jwt.c checks the signature, claims.c what the token says, and a provider keeps each key set
 * fresh. Checking never blocks: a token whose key is not known yet can wait for one fetch of its
 * key set.
 *
 * A request needs only the grant. A socket outlives the check, so it also holds a lease, which ends
 * when the token would no longer be accepted.
 */
#pragma once

#include "api/auth/waiter.h"
#include "base/settings.h"
#include "db/identity.h"

struct auth;

struct auth_grant {
    struct identity *identity; /* a reference that the caller owns */
    double expires_at;         /* Unix time in seconds; INFINITY without `exp` */
    uint64_t key_fingerprint;  /* 0 unless a key of a key set signed the token */
    int key_set;
};

/* Embed one, zeroed but for `on_ended`, in whatever goes on sending data under a grant. */
struct auth_lease {
    /* The token has expired, or its key is withdrawn. It may release this lease, but no other. */
    void (*on_ended)(struct auth_lease *lease, const struct error *why);
    struct auth *auth; /* NULL while it is not held */
    ev_periodic expiry;
    uint64_t key_fingerprint;
    int key_set;
    struct auth_lease *prev, *next;
};

enum auth_outcome { AUTH_GRANTED, AUTH_REFUSED, AUTH_WAITING };

/* Fails with ERR_BAD_SETTING unless the settings give clients a way in. */
MUST_CHECK struct auth *auth_new(struct ev_loop *loop, const struct settings *settings,
                                 struct error *err);

/* Waiters are dropped without their callbacks. Accepts NULL. */
void auth_free(struct auth *auth);

/*
 * A NULL `token` asks for the anonymous identity. Fills `grant` or `err`, or enlists `waiter`;
 * with a NULL `waiter` the answer is never AUTH_WAITING.
 */
MUST_CHECK enum auth_outcome auth_check(struct auth *auth, const char *token,
                                        struct auth_waiter *waiter, struct auth_grant *grant,
                                        struct error *err);

/* Replaces whatever the lease was held for. */
void auth_lease_hold(struct auth_lease *lease, struct auth *auth, const struct auth_grant *grant);

/* Does nothing if it is not held. */
void auth_lease_release(struct auth_lease *lease);

/* Borrowed. NULL when anonymous access is off. */
struct identity *auth_anonymous(const struct auth *auth);

/* One check, for commands: it loads the keys itself, and may block. */
MUST_CHECK bool auth_check_blocking(const struct settings *settings, const char *token,
                                    struct auth_grant *grant, struct error *err);
