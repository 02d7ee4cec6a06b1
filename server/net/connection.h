/*
 * Inside the transport: what an HTTP connection and a websocket have in common.
 *
 * Output is queued, and flushed after the loop turn's other callbacks, so that a socket costs one
 * write per turn however many messages it got. A connection is freed only when libwebsockets
 * destroys it, and never while a handler or the engine is on the stack.
 */
#pragma once

#include "net/parcels.h"
#include "net/transport.h"

#include <libwebsockets.h>

enum { WRITE_CHUNK_BYTES = 256 * 1024 };

struct transport {
    struct ev_loop *loop;
    const struct settings *settings;
    struct auth *auth;
    struct transport_routes routes;

    struct lws_context *lws;
    struct lws_vhost *vhost;
    lws_sorted_usec_list_t lws_tick;
    struct listener *client_listener, *admin_listener;

    struct connection *connections;
    long connection_count, max_connections; /* HTTP and websocket together */
    long socket_count, max_sockets;
    size_t held_bytes;
    struct buf message; /* the one being composed */

    ev_timer sweep, drain_deadline;
    bool draining;
};

struct connection {
    struct transport *transport;
    struct lws *wsi;
    struct http_exchange *exchange; /* the request being read or handled */
    struct socket *socket;          /* once upgraded */
    bool admin;
    bool doomed; /* to be dropped at the next flush, without a word */
    enum http_phase { HTTP_IDLE, HTTP_READING, HTTP_HANDLING, HTTP_WRITING, HTTP_DISCARDING } phase;
    bool last_response;

    ev_io flush;
    struct outbox outbox;
    struct parcels parcels; /* a websocket's */
    size_t unsent_bytes;    /* at most this much waits inside libwebsockets */
    size_t incoming_bytes;  /* of a body or of messages not yet handled */
    size_t held_bytes;      /* its part of the transport's */
    ev_tstamp moved_at;     /* when the client last took bytes, or had none to take */
    ev_tstamp deadline;     /* the sweep drops it then; 0 for none */

    struct connection *prev, *next;
};

struct connection *connection_new(struct transport *transport, struct lws *wsi, bool admin);
void connection_free(struct connection *connection);

static inline ev_tstamp connection_now(const struct connection *connection)
{
    return ev_now(connection->transport->loop);
}

void connection_flush_soon(struct connection *connection);
void connection_drop_soon(struct connection *connection);

/* Runs the writable callback now. False if that ended the connection, which may be freed. */
bool connection_service(struct connection *connection);

/* Only in a libwebsockets callback: writes the outbox's first `len` bytes. */
MUST_CHECK bool connection_write(struct connection *connection, size_t len);

/* Call when the outbox or `incoming_bytes` has changed. It may evict any connection. */
void connection_account(struct connection *connection);

/* What http.c and socket.c do for the transport. Those that return false end the connection. */
bool http_connection_begin(struct connection *connection, char *path);
bool http_connection_take_body(struct connection *connection, const char *data, size_t len);
bool http_connection_end_body(struct connection *connection);
bool http_connection_confirm_upgrade(struct connection *connection, char *protocol);
void http_connection_upgraded(struct connection *connection);
void http_connection_flush(struct connection *connection);
bool http_connection_write(struct connection *connection);
void http_connection_closed(struct connection *connection);

void socket_open(struct connection *connection, const struct socket_protocol *protocol,
                 const struct http_exchange *exchange);
void socket_take_piece(struct socket *socket, const char *data, size_t len);
void socket_heard(struct socket *socket);
void socket_flush(struct socket *socket);
bool socket_write(struct socket *socket);
void socket_sweep(struct socket *socket);
void socket_tell(struct socket *socket);
void socket_go_away(struct socket *socket);
void socket_free(struct socket *socket);
