/*
 * A user is the unit of fairness and of limits, since sockets and requests cost a client nothing.
 * It is a token's issuer and `sub` or, for a client that has no `sub`, its address.
 *
 * Behind a proxy that the settings do not name, all anonymous clients have one address. If that is
 * a private one, it has no limits of its own, and its clients are spread over several users, so
 * that the crowd gets more than one user's time and a greedy client slows only a part of it.
 *
 * All memory of subscriptions is charged to some user, so the total is kept here too.
 */
#pragma once

#include "base/hash.h"
#include "base/settings.h"
#include "realtime/scheduler.h"

struct user {
    struct account account;
    struct users *users;
    uint64_t key;
    int refs;

    bool has_limits;
    long connections, subscriptions;
    size_t bytes;
    double messages_paid_at;      /* see socket_share_rate() */
    int64_t reads_alone_until_us; /* its REST reads join no batch before then */

    int64_t unused_since_us;
    struct user *prev, *next; /* among the unused */
    UT_hash_handle hh;
};

struct users {
    const struct settings *settings;
    struct user *by_key;
    struct user *unused; /* kept for a while, or a reconnect would clear an account's debt */
    struct user shared;  /* pays for the server's own subscriptions, and shared listeners' memory */
    size_t bytes;
    uint64_t proxied_clients;
};

void users_init(struct users *users, const struct settings *settings);

/* Frees those that nothing has referred to for some seconds; all of them at INT64_MAX. */
void users_sweep(struct users *users, int64_t now_us);

/* Both return a reference. `key` is a hash of the issuer and `sub`, or of the address. */
struct user *users_find(struct users *users, uint64_t key);
struct user *users_find_proxied(struct users *users, uint64_t key);

struct user *user_ref(struct user *user);
void user_unref(struct user *user); /* accepts NULL */

/* Also true of two that one proxy's clients were spread over. */
static inline bool user_is_same(const struct user *a, const struct user *b)
{
    return a == b || (a->account.group && a->account.group == b->account.group);
}

/* A socket, or a request that has not been answered. Adding fails at the limit. */
MUST_CHECK bool user_add_connection(struct user *user, struct error *err);
void user_remove_connection(struct user *user);

/* A subscription or a listener, which itself takes `bytes`. */
MUST_CHECK bool user_add_subscription(struct user *user, size_t bytes, struct error *err);
void user_remove_subscription(struct user *user, size_t bytes);

/* Something that it pays for has changed size. */
void user_resize(struct user *user, size_t old_bytes, size_t new_bytes);

/* Fails if it holds more memory than one user may. */
MUST_CHECK bool user_check_memory(const struct user *user, struct error *err);

static inline bool users_are_over_memory(const struct users *users)
{
    return users->bytes > (size_t)users->settings->max_total_result_bytes;
}
