#include "net/connection.h"

#include "base/metrics.h"
#include "base/vec.h"

#include <utlist.h>

static void on_flush(struct ev_loop *loop, ev_io *flush, int events)
{
    (void)loop, (void)events;
    struct connection *connection = CONTAINER_OF(flush, struct connection, flush);
    if (connection->doomed)
        lws_set_timeout(connection->wsi, PENDING_TIMEOUT_USER_OK, LWS_TO_KILL_SYNC);
    else if (connection->socket)
        socket_flush(connection->socket);
    else
        http_connection_flush(connection);
}

struct connection *connection_new(struct transport *transport, struct lws *wsi, bool admin)
{
    struct connection *connection = mem_alloc(sizeof *connection);
    *connection = (struct connection){.transport = transport, .wsi = wsi, .admin = admin};
    ev_io_init(&connection->flush, on_flush, lws_get_socket_fd(wsi), EV_WRITE);
    ev_set_priority(&connection->flush, EV_MINPRI);
    lws_set_opaque_user_data(wsi, connection);
    DL_APPEND(transport->connections, connection);
    transport->connection_count++;
    metric_add(METRIC_CONNECTIONS, !admin);
    return connection;
}

static void set_held_bytes(struct connection *connection, size_t bytes)
{
    struct transport *transport = connection->transport;
    if (!connection->held_bytes)
        connection->moved_at = connection_now(connection);
    transport->held_bytes = transport->held_bytes - connection->held_bytes + bytes;
    connection->held_bytes = bytes;
    metric_set(METRIC_QUEUED_BYTES, (int64_t)transport->held_bytes);
}

static void drop_output(struct connection *connection)
{
    outbox_clear(&connection->outbox);
    parcels_clear(&connection->parcels);
}

void connection_free(struct connection *connection)
{
    struct transport *transport = connection->transport;
    if (connection->socket)
        socket_free(connection->socket);
    http_connection_closed(connection);
    ev_io_stop(transport->loop, &connection->flush);
    drop_output(connection);
    set_held_bytes(connection, 0);
    lws_set_opaque_user_data(connection->wsi, NULL);
    DL_DELETE(transport->connections, connection);
    transport->connection_count--;
    metric_add(METRIC_CONNECTIONS, -!connection->admin);
    free(connection);
}

void connection_flush_soon(struct connection *connection)
{
    if (!ev_is_pending(&connection->flush))
        ev_feed_event(connection->transport->loop, &connection->flush, EV_WRITE);
}

void connection_drop_soon(struct connection *connection)
{
    connection->doomed = true;
    drop_output(connection);
    set_held_bytes(connection, 0);
    connection_flush_soon(connection);
}

/*
 * Waiting for epoll to say what is nearly always true would cost two epoll_ctl() calls a write.
 * When the socket is full after all, libwebsockets keeps the rest and does wait.
 */
bool connection_service(struct connection *connection)
{
    struct lws_pollfd writable = {connection->flush.fd, POLLOUT, POLLOUT};
    lws_callback_on_writable(connection->wsi);
    return lws_service_fd(connection->transport->lws, &writable) == 0;
}

static void recount(struct connection *connection)
{
    if (!connection->doomed)
        set_held_bytes(connection, outbox_len(&connection->outbox) + connection->parcels.bytes +
                                       connection->unsent_bytes + connection->incoming_bytes);
}

bool connection_write(struct connection *connection, size_t len)
{
    struct outbox *outbox = &connection->outbox;
    if (len) {
        if (lws_write(connection->wsi, outbox_front(outbox), len, LWS_WRITE_HTTP) < 0)
            return false;
        outbox_consume(outbox, len);
    }
    connection->unsent_bytes = lws_partial_buffered(connection->wsi) ? len : 0;
    connection->moved_at = connection_now(connection);
    if (outbox_len(outbox) || connection->parcels.queue)
        lws_callback_on_writable(connection->wsi);
    recount(connection);
    return true;
}

/* Only the close frame can tell why to a socket that has had half of a message. */
static void evict(struct connection *connection, const char *setting)
{
    if (!connection->socket) {
        metric_count_error(ERR_TOO_SLOW);
        connection_drop_soon(connection);
        return;
    }
    struct error err;
    error_fill(&err, ERR_TOO_SLOW, "connect again, and read faster or subscribe to less",
               "%zu bytes were queued for this socket, which %s does not allow",
               connection->held_bytes, setting);
    bool is_mid_message = connection->parcels.framed > 0;
    drop_output(connection);
    connection->incoming_bytes = 0;
    socket_refuse(connection->socket, &err);
    if (is_mid_message)
        drop_output(connection);
    recount(connection);
}

/* Time counts too, so that a healthy reader of a large result outlives those that read nothing. */
static double burden(const struct connection *connection)
{
    const double moment = 0.01;
    return (double)connection->held_bytes *
           (connection_now(connection) - connection->moved_at + moment);
}

static int heaviest_first(const void *a, const void *b)
{
    double first = burden(*(struct connection *const *)a);
    double second = burden(*(struct connection *const *)b);
    return (first < second) - (first > second);
}

static bool is_leaving(const struct connection *connection)
{
    return connection->doomed || (connection->socket && !socket_is_open(connection->socket));
}

/* Frees an eighth more than it must, so that the search is rare. */
static void evict_worst(struct transport *transport)
{
    VEC(struct connection *) holders = {0};
    struct connection *connection;
    DL_FOREACH (transport->connections, connection)
        if (connection->held_bytes)
            VEC_PUSH(&holders, connection);
    VEC_SORT(&holders, heaviest_first);

    size_t limit = (size_t)transport->settings->max_total_queue_bytes;
    VEC_EACH (holder, &holders) {
        if (transport->held_bytes <= limit - limit / 8)
            break;
        if (is_leaving(*holder))
            connection_drop_soon(*holder);
        else
            evict(*holder, "ROWCAST_MAX_TOTAL_QUEUE_BYTES");
    }
    VEC_FINI(&holders);
}

void connection_account(struct connection *connection)
{
    struct transport *transport = connection->transport;
    recount(connection);
    if (is_leaving(connection))
        return;
    if (connection->socket &&
        connection->held_bytes > (size_t)transport->settings->max_socket_queue_bytes)
        evict(connection, "ROWCAST_MAX_SOCKET_QUEUE_BYTES");
    if (transport->held_bytes > (size_t)transport->settings->max_total_queue_bytes)
        evict_worst(transport);
}
