#include "api/client_user.h"

struct user *client_user(struct users *users, const struct identity *identity,
                         const struct client_address *address)
{
    if (identity && identity->subject)
        return users_find(users, identity->subject);
    uint64_t key = hash_bytes(&address->ip, sizeof address->ip);
    return address->may_be_proxy ? users_find_proxied(users, key) : users_find(users, key);
}

bool socket_user_set(struct user **user, struct users *users, struct socket *socket,
                     const struct identity *identity)
{
    struct user *new = client_user(users, identity, socket_client(socket));
    if (*user && user_is_same(*user, new)) {
        user_unref(new);
        return true;
    }

    struct error err;
    if (!user_add_connection(new, &err)) {
        user_unref(new);
        socket_refuse(socket, &err);
        return false;
    }
    socket_user_release(*user);
    *user = new;
    socket_share_rate(socket, new->has_limits ? &new->messages_paid_at : NULL);
    return true;
}

void socket_user_release(struct user *user)
{
    if (user)
        user_remove_connection(user);
    user_unref(user);
}
