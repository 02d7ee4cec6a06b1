#include "api/socket_token.h"

static void on_keys(struct auth_waiter *waiter)
{
    socket_resume(CONTAINER_OF(waiter, struct socket_token_wait, waiter)->socket);
}

enum auth_outcome socket_token_check(struct socket_token_wait *wait, struct auth *auth,
                                     struct socket *socket, const char *token,
                                     struct auth_grant *grant, struct error *err)
{
    wait->waiter.on_keys = on_keys;
    wait->socket = socket;

    /* A message waits for one fetch at most. */
    struct auth_waiter *waiter = socket_is_redelivering(socket) ? NULL : &wait->waiter;
    enum auth_outcome outcome = auth_check(auth, token, waiter, grant, err);
    if (outcome == AUTH_WAITING)
        socket_postpone(socket);
    return outcome;
}
