#include "net/connection.h"

#include "base/metrics.h"

#include <math.h>

enum {
    CLOSING_SECONDS = 30,
    /* A client may send this many seconds' worth of messages at once. */
    BURST_SECONDS = 4,
    /* It is then read more slowly, and refused if it keeps pushing for this long. */
    FLOOD_SECONDS = 5,
    BYTES_PER_EXTRA_MESSAGE = 4096,
    CLOSE_TRY_AGAIN_LATER = 1013,
};

static const double THROTTLE_SECONDS = 0.05;

enum socket_state { SOCKET_OPEN, SOCKET_CLOSING, SOCKET_CLOSE_SENT };

/* Messages lie in the inbox one after another, each behind one of these. */
struct envelope {
    size_t len;
    bool binary;
};

struct socket {
    struct connection *connection;
    const struct socket_protocol *protocol;
    void *protocol_state; /* NULL once `closed` has run */
    enum socket_state state;
    enum lws_close_status close_code;
    const char *close_reason;

    struct buf inbox;
    size_t whole_bytes; /* the rest of the inbox is a message that is still arriving */
    bool reading;
    struct auth_waiter waiter;
    enum { KEYS_NOT_ASKED, KEYS_AWAITED, KEYS_FETCHED } keys;

    double allowance; /* of messages */
    ev_tstamp allowance_at, flooding_since, throttled_at;
    ev_timer throttle;

    ev_tstamp silent_since, unidentified_since;
    bool pinged;
};

static struct transport *transport_of(const struct socket *socket)
{
    return socket->connection->transport;
}

bool socket_is_open(const struct socket *socket)
{
    return socket->state == SOCKET_OPEN && !socket->connection->doomed;
}

bool socket_is_backed_up(const struct socket *socket)
{
    return socket->connection->parcels.queue != NULL;
}

struct buf *socket_compose(struct socket *socket)
{
    struct buf *message = &transport_of(socket)->message;
    buf_truncate(message, 0);
    return message;
}

void socket_send_update(struct socket *socket, size_t at, struct update *update)
{
    struct connection *connection = socket->connection;
    struct buf *message = &connection->transport->message;
    if (!connection->doomed && (socket->state == SOCKET_OPEN || !socket->close_reason)) {
        struct parcel parcel = {.text = *message, .update = update, .update_at = at};
        parcels_send(&connection->parcels, &parcel, &connection->outbox, WRITE_CHUNK_BYTES);
        metric_add(METRIC_MESSAGES_SENT, 1);
        connection_flush_soon(connection);
        connection_account(connection);
    }
    if (message->cap > WRITE_CHUNK_BYTES)
        buf_fini(message);
}

void socket_send(struct socket *socket)
{
    socket_send_update(socket, 0, NULL);
}

static void begin_closing(struct socket *socket, enum lws_close_status code, const char *reason)
{
    socket->state = SOCKET_CLOSING;
    socket->close_code = code;
    socket->close_reason = reason;
    socket->connection->deadline = connection_now(socket->connection) + CLOSING_SECONDS;
    connection_flush_soon(socket->connection);
}

static enum lws_close_status close_code_for(enum error_code code)
{
    if (code == ERR_MESSAGE_TOO_LARGE)
        return LWS_CLOSE_STATUS_MESSAGE_TOO_LARGE;
    return code == ERR_TOO_SLOW ? (enum lws_close_status)CLOSE_TRY_AGAIN_LATER
                                : LWS_CLOSE_STATUS_POLICY_VIOLATION;
}

void socket_refuse(struct socket *socket, const struct error *err)
{
    if (!socket_is_open(socket))
        return;
    metric_count_error(err->code);
    /* Until the reason is set, the protocol's last words are sent, whatever is queued. */
    socket->state = SOCKET_CLOSING;
    if (socket->protocol_state)
        socket->protocol->refusing(socket->protocol_state, err);
    begin_closing(socket, close_code_for(err->code), error_kinds[err->code].name);
}

void socket_go_away(struct socket *socket)
{
    if (socket_is_open(socket))
        begin_closing(socket, LWS_CLOSE_STATUS_GOINGAWAY, "the server is stopping");
}

static bool is_held(const struct socket *socket)
{
    return socket->keys == KEYS_AWAITED || ev_is_active(&socket->throttle);
}

static void throttle(struct socket *socket)
{
    ev_tstamp now = connection_now(socket->connection);
    if (now - socket->throttled_at > 1)
        socket->flooding_since = now;
    socket->throttled_at = now;
    if (now - socket->flooding_since < FLOOD_SECONDS) {
        ev_timer_set(&socket->throttle, THROTTLE_SECONDS, 0);
        ev_timer_start(transport_of(socket)->loop, &socket->throttle);
        return;
    }
    struct error err;
    error_fill(&err, ERR_RATE_LIMITED, "send fewer messages, or raise ROWCAST_MAX_MESSAGE_RATE",
               "the socket kept sending more than %ld messages a second",
               transport_of(socket)->settings->max_message_rate);
    socket_refuse(socket, &err);
}

/* A token bucket, in which a long message counts as several. */
static bool take_allowance(struct socket *socket, size_t len)
{
    ev_tstamp now = connection_now(socket->connection);
    double rate = (double)transport_of(socket)->settings->max_message_rate;
    double earned = fmax(now - socket->allowance_at, 0) * rate;
    socket->allowance = fmin(socket->allowance + earned, rate * BURST_SECONDS);
    socket->allowance_at = now;
    if (socket->allowance < 1) {
        throttle(socket);
        return false;
    }
    socket->allowance -= fmin(1 + (double)len / BYTES_PER_EXTRA_MESSAGE, rate);
    return true;
}

/* Returns how many bytes of the inbox it is done with. */
static size_t deliver_messages(struct socket *socket)
{
    size_t done = 0;
    while (done < socket->whole_bytes && socket_is_open(socket) && !is_held(socket)) {
        struct envelope envelope;
        memcpy(&envelope, socket->inbox.data + done, sizeof envelope);
        if (socket->keys != KEYS_FETCHED && !take_allowance(socket, envelope.len))
            break;
        socket->protocol->received(socket->protocol_state,
                                   socket->inbox.data + done + sizeof envelope, envelope.len,
                                   envelope.binary);
        if (socket->keys == KEYS_AWAITED)
            break;
        socket->keys = KEYS_NOT_ASKED;
        done += sizeof envelope + envelope.len;
    }
    return done;
}

static void read_inbox(struct socket *socket)
{
    size_t done = deliver_messages(socket);
    socket->whole_bytes -= done;
    buf_drop_front(&socket->inbox, done);
    if (!socket->inbox.len)
        buf_fini(&socket->inbox);
    socket->connection->incoming_bytes = socket_is_open(socket) ? socket->inbox.len : 0;
    connection_account(socket->connection);
    if (socket->reading == is_held(socket))
        connection_flush_soon(socket->connection);
}

void socket_heard(struct socket *socket)
{
    socket->silent_since = connection_now(socket->connection);
    socket->pinged = false;
}

void socket_take_piece(struct socket *socket, const char *data, size_t len)
{
    if (!socket_is_open(socket))
        return;
    socket_heard(socket);
    struct lws *wsi = socket->connection->wsi;
    struct buf *inbox = &socket->inbox;
    struct envelope envelope = {.binary = lws_frame_is_binary(wsi)};
    if (inbox->len == socket->whole_bytes)
        buf_add(inbox, &envelope, sizeof envelope);
    envelope.len = inbox->len - socket->whole_bytes - sizeof envelope + len;

    long limit = transport_of(socket)->settings->max_message_bytes;
    if (envelope.len > (size_t)limit || lws_remaining_packet_payload(wsi) > limit - envelope.len) {
        struct error err;
        error_fill(&err, ERR_MESSAGE_TOO_LARGE, "send less, or raise ROWCAST_MAX_MESSAGE_BYTES",
                   "a message may have at most %ld bytes", limit);
        socket_refuse(socket, &err);
        return;
    }
    buf_add(inbox, data, len);
    if (lws_is_final_fragment(wsi)) {
        memcpy(inbox->data + socket->whole_bytes, &envelope, sizeof envelope);
        socket->whole_bytes = inbox->len;
    }
    read_inbox(socket);
}

static void on_throttle_over(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)events;
    read_inbox(CONTAINER_OF(timer, struct socket, throttle));
}

static void on_keys(struct auth_waiter *waiter)
{
    struct socket *socket = CONTAINER_OF(waiter, struct socket, waiter);
    socket->keys = KEYS_FETCHED;
    read_inbox(socket);
}

enum auth_outcome socket_check_token(struct socket *socket, const char *token,
                                     struct auth_grant *grant, struct error *err)
{
    struct auth_waiter *waiter = socket->keys == KEYS_FETCHED ? NULL : &socket->waiter;
    enum auth_outcome outcome = auth_check(transport_of(socket)->auth, token, waiter, grant, err);
    if (outcome == AUTH_WAITING)
        socket->keys = KEYS_AWAITED;
    return outcome;
}

void socket_set_identified(struct socket *socket, bool identified)
{
    if (identified)
        socket->unidentified_since = INFINITY;
    else
        socket->unidentified_since =
            fmin(socket->unidentified_since, connection_now(socket->connection));
}

/* Lets go of everything but the queued output. */
static void end_protocol(struct socket *socket)
{
    if (!socket->protocol_state)
        return;
    auth_cancel_wait(&socket->waiter);
    socket->keys = KEYS_NOT_ASKED;
    ev_timer_stop(transport_of(socket)->loop, &socket->throttle);
    buf_fini(&socket->inbox);
    socket->whole_bytes = socket->connection->incoming_bytes = 0;
    socket->protocol->closed(socket->protocol_state);
    socket->protocol_state = NULL;
}

void socket_flush(struct socket *socket)
{
    struct connection *connection = socket->connection;
    if (socket->state != SOCKET_OPEN)
        end_protocol(socket);
    if (socket->reading == is_held(socket)) {
        socket->reading = !socket->reading;
        lws_rx_flow_control(connection->wsi, socket->reading);
    }
    /* With bytes unsent, libwebsockets calls socket_write() when they have gone. */
    if (!connection->unsent_bytes && socket->state != SOCKET_CLOSE_SENT)
        (void)connection_service(connection);
}

bool socket_write(struct socket *socket)
{
    struct connection *connection = socket->connection;
    if (socket->state == SOCKET_CLOSE_SENT || connection->doomed)
        return true;
    /* Its pong may be stuck behind a long queue, but a client that takes bytes is alive. */
    if (connection->unsent_bytes)
        socket_heard(socket);
    parcels_unpack(&connection->parcels, &connection->outbox, WRITE_CHUNK_BYTES);
    /* Whole frames only, because libwebsockets may put a pong between two writes. */
    if (!connection_write(connection, outbox_len(&connection->outbox)))
        return false;
    if (socket->state == SOCKET_OPEN || connection->parcels.queue || connection->unsent_bytes)
        return true;
    socket->state = SOCKET_CLOSE_SENT;
    lws_close_reason(connection->wsi, socket->close_code, (unsigned char *)socket->close_reason,
                     strlen(socket->close_reason));
    return false;
}

static void check_identity(struct socket *socket, ev_tstamp now)
{
    long timeout_ms = transport_of(socket)->settings->auth_timeout_ms;
    if ((now - socket->unidentified_since) * 1000 <= (double)timeout_ms ||
        socket->keys == KEYS_AWAITED)
        return;
    struct error err;
    error_fill(&err, ERR_AUTH_TIMEOUT, "send a token sooner, or raise ROWCAST_AUTH_TIMEOUT",
               "the socket had no valid token for %ld ms", timeout_ms);
    socket_refuse(socket, &err);
}

/* The wait for a pong starts at the ping, so a server that was suspended drops nobody. */
static void check_pulse(struct socket *socket, ev_tstamp now)
{
    double interval = (double)transport_of(socket)->settings->ping_interval_ms / 1000;
    if (now - socket->silent_since <= (socket->pinged ? 2 * interval : interval) || is_held(socket))
        return;
    if (socket->pinged) {
        connection_drop_soon(socket->connection);
        return;
    }
    socket->silent_since = now;
    socket->pinged = true;
    /* A pong repeats the payload, and libwebsockets does not report an empty one. */
    outbox_begin_frame(&socket->connection->outbox, FRAME_PING, true, 1);
    outbox_add(&socket->connection->outbox, "?", 1);
    connection_flush_soon(socket->connection);
}

void socket_sweep(struct socket *socket)
{
    ev_tstamp now = connection_now(socket->connection);
    if (socket_is_open(socket))
        check_identity(socket, now);
    if (socket_is_open(socket))
        check_pulse(socket, now);
}

void socket_tell(struct socket *socket)
{
    if (socket_is_open(socket))
        socket->protocol->server_changed(socket->protocol_state);
}

void socket_open(struct connection *connection, const struct socket_protocol *protocol,
                 const struct http_exchange *exchange)
{
    struct transport *transport = connection->transport;
    struct socket *socket = mem_alloc(sizeof *socket);
    *socket = (struct socket){.connection = connection,
                              .protocol = protocol,
                              .reading = true,
                              .waiter.on_keys = on_keys,
                              .unidentified_since = INFINITY};
    ev_init(&socket->throttle, on_throttle_over);
    connection->socket = socket;
    connection->deadline = 0;
    transport->socket_count += !connection->admin;
    socket_heard(socket);
    socket_set_identified(socket, auth_anonymous(transport->auth) != NULL);
    socket->protocol_state = protocol->opened(transport->routes.protocol_context, socket, exchange);
    if (transport->draining)
        socket_go_away(socket);
}

void socket_free(struct socket *socket)
{
    socket->connection->doomed = true;
    end_protocol(socket);
    transport_of(socket)->socket_count -= !socket->connection->admin;
    socket->connection->socket = NULL;
    free(socket);
}
