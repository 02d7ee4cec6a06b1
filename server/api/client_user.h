/* Finds the user (realtime/user.h) that a request or a socket counts as. */
#pragma once

#include "db/identity.h"
#include "net/socket.h"
#include "realtime/user.h"

/* Returns a reference. `identity` may be NULL. */
struct user *client_user(struct users *users, const struct identity *identity,
                         const struct client_address *address);

/*
 * Counts a socket among the connections of the user that it is now, and no longer among those of
 * `*user`, which starts as NULL. At that user's limit it refuses the socket, and returns false.
 */
bool socket_user_set(struct user **user, struct users *users, struct socket *socket,
                     const struct identity *identity);

/* When the socket has closed. Accepts NULL. */
void socket_user_release(struct user *user);
