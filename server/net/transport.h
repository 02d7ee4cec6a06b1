/*
 * HTTP/1.1 and websockets, by libwebsockets on our event loop. Handlers see whole requests (http.h)
 * and whole messages (socket.h), and know nothing of the library.
 */
#pragma once

#include "base/settings.h"
#include "net/http.h"
#include "net/socket.h"

struct transport;

struct transport_routes {
    void (*request)(void *context, struct http_exchange *exchange);
    /* NULL if no websocket is served there. */
    const struct socket_protocol *(*upgrade)(void *context, const struct http_exchange *exchange);
    void *context;
    void *protocol_context; /* for a protocol's `opened` */
};

/* Listens on the address for clients, and on the admin address if there is one. */
MUST_CHECK struct transport *transport_new(struct ev_loop *loop, const struct settings *settings,
                                           struct auth *auth, const struct transport_routes *routes,
                                           struct error *err);

/* Drops every connection. Requests that still await http_respond() stay valid. Accepts NULL. */
void transport_free(struct transport *transport);

/* Calls every socket's `server_changed`. */
void transport_tell_sockets(struct transport *transport);

/*
 * Stops listening, closes sockets with code 1001, lets requests finish, and breaks the loop once
 * every connection has gone or the drain timeout has passed.
 */
void transport_drain(struct transport *transport);
