#include "realtime/user.h"

#include "base/clock.h"
#include "base/metrics.h"

#include <assert.h>
#include <utlist.h>

enum {
    USERS_PER_PROXY = 16,
    KEEP_UNUSED_US = 5000000, /* by then its budgets are full again */
};

void users_init(struct users *users, const struct settings *settings)
{
    *users = (struct users){.settings = settings,
                            .shared = {.account.is_shared = true, .users = users, .refs = 1}};
}

void users_sweep(struct users *users, int64_t now_us)
{
    while (users->unused && users->unused->unused_since_us < now_us - KEEP_UNUSED_US) {
        struct user *user = users->unused;
        DL_DELETE(users->unused, user);
        HASH_DEL(users->by_key, user);
        if (user->account.group)
            user_unref(CONTAINER_OF(user->account.group, struct user, account));
        free(user);
    }
}

struct user *users_find(struct users *users, uint64_t key)
{
    struct user *user;
    HASH_FIND(hh, users->by_key, &key, sizeof key, user);
    if (!user) {
        user = mem_alloc(sizeof *user);
        *user = (struct user){.users = users, .key = key, .has_limits = true};
        HASH_ADD(hh, users->by_key, key, sizeof key, user);
    } else if (!user->refs) {
        DL_DELETE(users->unused, user);
    }
    return user_ref(user);
}

struct user *users_find_proxied(struct users *users, uint64_t key)
{
    struct user *user = users_find(users, key + 1 + users->proxied_clients++ % USERS_PER_PROXY);
    user->has_limits = false;
    if (!user->account.group)
        user->account.group = &users_find(users, key)->account;
    return user;
}

struct user *user_ref(struct user *user)
{
    user->refs++;
    return user;
}

void user_unref(struct user *user)
{
    if (!user || --user->refs)
        return;
    assert(!user->connections && !user->subscriptions && !user->bytes);
    user->unused_since_us = clock_us();
    DL_APPEND(user->users->unused, user);
}

bool user_add_connection(struct user *user, struct error *err)
{
    long most = user->users->settings->max_user_connections;
    if (user->has_limits && user->connections >= most)
        return error_set(err, ERR_TOO_MANY_CONNECTIONS,
                         "close some, raise ROWCAST_MAX_USER_CONNECTIONS, or name a proxy in "
                         "ROWCAST_TRUSTED_PROXIES",
                         "this user or address already has %ld sockets and requests open", most);
    user->connections++;
    return true;
}

void user_remove_connection(struct user *user)
{
    user->connections--;
}

bool user_add_subscription(struct user *user, size_t bytes, struct error *err)
{
    long most = user->users->settings->max_user_subscriptions;
    if (user->has_limits && user->subscriptions >= most)
        return error_set(err, ERR_TOO_MANY_SUBSCRIPTIONS,
                         "unsubscribe from some, or raise ROWCAST_MAX_USER_SUBSCRIPTIONS",
                         "this user or address already has %ld subscriptions", most);
    if (!user_check_memory(user, err))
        return false;

    user->subscriptions++;
    user_resize(user, 0, bytes);
    metric_add(METRIC_SUBSCRIPTIONS, 1);
    return true;
}

void user_remove_subscription(struct user *user, size_t bytes)
{
    user->subscriptions--;
    user_resize(user, bytes, 0);
    metric_add(METRIC_SUBSCRIPTIONS, -1);
}

void user_resize(struct user *user, size_t old_bytes, size_t new_bytes)
{
    assert(user->bytes >= old_bytes);
    user->bytes += new_bytes - old_bytes;
    user->users->bytes += new_bytes - old_bytes;
    metric_set(METRIC_RESULT_BYTES, (int64_t)user->users->bytes);
}

bool user_check_memory(const struct user *user, struct error *err)
{
    long most = user->users->settings->max_user_result_bytes;
    return !user->has_limits || user->bytes <= (size_t)most ||
           error_set(err, ERR_SERVER_FULL,
                     "subscribe to less, or raise ROWCAST_MAX_USER_RESULT_BYTES",
                     "the subscriptions of this user or address would hold over %ld bytes", most);
}
