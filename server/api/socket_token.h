/*
 * Checks the token in a websocket message. If its signing key has to be fetched first, the message
 * is postponed, along with those behind it, and is received again when the fetch has ended.
 */
#pragma once

#include "api/auth/auth.h"
#include "net/socket.h"

/* Embed one, zeroed, in a protocol's state, and cancel it when the socket closes. */
struct socket_token_wait {
    struct auth_waiter waiter;
    struct socket *socket;
};

/* auth_check() for use in `received`. After AUTH_WAITING, return with nothing done. */
MUST_CHECK enum auth_outcome socket_token_check(struct socket_token_wait *wait, struct auth *auth,
                                                struct socket *socket, const char *token,
                                                struct auth_grant *grant, struct error *err);

static inline void socket_token_cancel(struct socket_token_wait *wait)
{
    auth_cancel_wait(&wait->waiter);
}
