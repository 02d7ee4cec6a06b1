/*
 * Turns a client's token into the identity that its statements run as.
 *
 * Checking never blocks. A token whose key is not known yet can wait for one fetch of the JWKS,
 * which runs on a worker thread; the last good keys stay in use while the provider is down.
 */
#pragma once

#include "base/settings.h"
#include "db/identity.h"

struct auth;

struct auth_grant {
    struct identity *identity; /* a reference that the caller owns */
    double expires_at;         /* Unix time in seconds; INFINITY without `exp` */
};

enum auth_outcome { AUTH_GRANTED, AUTH_REFUSED, AUTH_WAITING };

/* Embed one, zeroed but for `on_keys`, in whatever holds a token that may have to wait. */
struct auth_waiter {
    /* The fetch has ended, well or badly: check the token again, with no waiter. */
    void (*on_keys)(struct auth_waiter *waiter);
    struct auth_waiter **list, *prev, *next;
};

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

/* Does nothing if `waiter` is not waiting. */
void auth_cancel_wait(struct auth_waiter *waiter);

/* Borrowed. NULL when anonymous access is off. */
struct identity *auth_anonymous(const struct auth *auth);

/* One check, for commands: it loads the keys itself, and may block. */
MUST_CHECK bool auth_check_blocking(const struct settings *settings, const char *token,
                                    struct auth_grant *grant, struct error *err);
