/*
 * A websocket as protocols see it: whole messages, handled in order, within the limits on size,
 * rate and queued bytes. Nothing here calls the engine, so any of its callbacks may send or refuse.
 */
#pragma once

#include "api/auth/auth.h"
#include "net/http.h"

struct socket;
struct update;

struct socket_protocol {
    /* Returns the `state` that the others get. `exchange` is the upgrade request. */
    void *(*opened)(void *context, struct socket *socket, const struct http_exchange *exchange);
    void (*received)(void *state, const char *data, size_t len, bool binary);
    /* The hub's status or catalog has changed. It must not call the engine. */
    void (*server_changed)(void *state);
    /* The socket is about to be closed over `err`: tell the client. It must not call the engine. */
    void (*refusing)(void *state, const struct error *err);
    void (*closed)(void *state);
};

/* Append a text message to the buffer, then send it before composing any other. */
NEVER_NULL struct buf *socket_compose(struct socket *socket);
void socket_send(struct socket *socket);

/* Sends the message with `update`'s members put in at byte `at`. It may keep a reference. */
void socket_send_update(struct socket *socket, size_t at, struct update *update);

/* Closes the socket over `err`, once what is queued has been written. `closed` comes later. */
void socket_refuse(struct socket *socket, const struct error *err);

bool socket_is_open(const struct socket *socket);

/* Whether more waits for the client than one write can take. */
bool socket_is_backed_up(const struct socket *socket);

/*
 * auth_check() for use in `received`. After AUTH_WAITING, return with nothing done: later messages
 * are held back, and this one is received again when the keys have been fetched.
 */
MUST_CHECK enum auth_outcome socket_check_token(struct socket *socket, const char *token,
                                                struct auth_grant *grant, struct error *err);

/* A socket that stays unidentified is refused. It starts so unless anonymous access is on. */
void socket_set_identified(struct socket *socket, bool identified);
