/*
 * Checks the token in a websocket message. If its signing key has to be fetched first, the message
 * is postponed, along with those behind it, and is received again when the fetch has ended.
 *
 * The identities that it gives carry the request that opened the socket.
 */
#pragma once

#include "api/auth/auth.h"
#include "net/http.h"
#include "net/socket.h"

/* Embed one in a protocol's state. */
struct socket_token_wait {
    struct auth_waiter waiter;
    struct socket *socket;
    struct request_context *request;
};

void socket_token_init(struct socket_token_wait *wait, const struct settings *settings,
                       const struct http_exchange *upgrade);
void socket_token_fini(struct socket_token_wait *wait);

/* A reference, or NULL if anonymous access is off. */
struct identity *socket_token_anonymous(const struct socket_token_wait *wait,
                                        const struct auth *auth);

/* auth_check() for use in `received`. After AUTH_WAITING, return with nothing done. */
MUST_CHECK enum auth_outcome socket_token_check(struct socket_token_wait *wait, struct auth *auth,
                                                struct socket *socket, const char *token,
                                                struct auth_grant *grant, struct error *err);
