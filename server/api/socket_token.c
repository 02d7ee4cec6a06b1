#include "api/socket_token.h"

#include "api/request_context.h"

void socket_token_init(struct socket_token_wait *wait, const struct settings *settings,
                       const struct http_exchange *upgrade)
{
    const char *path = http_request(upgrade)->path;
    *wait = (struct socket_token_wait){.request = request_context_new(settings, upgrade, path)};
}

void socket_token_fini(struct socket_token_wait *wait)
{
    auth_cancel_wait(&wait->waiter);
    request_context_unref(wait->request);
}

struct identity *socket_token_anonymous(const struct socket_token_wait *wait,
                                        const struct auth *auth)
{
    const struct identity *anonymous = auth_anonymous(auth);
    return anonymous ? identity_with_request(anonymous, wait->request) : NULL;
}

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
    if (outcome == AUTH_GRANTED) {
        struct identity *of_token = grant->identity;
        grant->identity = identity_with_request(of_token, wait->request);
        identity_unref(of_token);
    }
    return outcome;
}
