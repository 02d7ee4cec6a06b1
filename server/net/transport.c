#include "net/connection.h"

#include "base/log.h"
#include "base/metrics.h"
#include "net/listener.h"

#include <errno.h>
#include <openssl/err.h>
#include <sys/resource.h>
#include <unistd.h>
#include <utlist.h>

enum {
    /* One read per socket per loop turn, which keeps a flood from starving the others. */
    SOCKET_READ_BYTES = 2048,
    HTTP_READ_BYTES = 64 * 1024,
    MAX_HEAD_BYTES = 65535,
    HEAD_SECONDS = 20,
    SPARE_DESCRIPTORS = 64,
    /* Past the limit on websockets, HTTP still works, and the refusal can be explained. */
    SPARE_CONNECTIONS = 1024,
};

static const double SWEEP_SECONDS = 0.5;

static void break_if_drained(struct transport *transport)
{
    if (transport->draining && !transport->connections)
        ev_break(transport->loop, EVBREAK_ALL);
}

static bool on_event(struct connection *connection, enum lws_callback_reasons reason, char *data,
                     size_t len)
{
    struct transport *transport = connection->transport;
    switch (reason) {
    case LWS_CALLBACK_HTTP:
        return http_connection_begin(connection, data);
    case LWS_CALLBACK_HTTP_BODY:
        return http_connection_take_body(connection, data, len);
    case LWS_CALLBACK_HTTP_BODY_COMPLETION:
        return http_connection_end_body(connection);
    case LWS_CALLBACK_HTTP_WRITEABLE:
        return http_connection_write(connection);
    case LWS_CALLBACK_HTTP_CONFIRM_UPGRADE:
        return http_connection_confirm_upgrade(connection, data);
    case LWS_CALLBACK_ESTABLISHED:
        http_connection_upgraded(connection);
        return true;
    case LWS_CALLBACK_RECEIVE:
        socket_take_piece(connection->socket, data, len);
        return true;
    case LWS_CALLBACK_RECEIVE_PONG:
        socket_heard(connection->socket);
        return true;
    case LWS_CALLBACK_SERVER_WRITEABLE:
        return socket_write(connection->socket);
    case LWS_CALLBACK_RAW_ADOPT: /* a CONNECT request */
        return false;
    case LWS_CALLBACK_WSI_DESTROY:
        connection_free(connection);
        break_if_drained(transport);
        return true;
    default:
        return true;
    }
}

static int on_lws_callback(struct lws *wsi, enum lws_callback_reasons reason, void *user,
                           void *data, size_t len)
{
    (void)user;
    struct connection *connection = wsi ? lws_get_opaque_user_data(wsi) : NULL;
    return !connection || on_event(connection, reason, data, len) ? 0 : -1;
}

static void adopt(struct transport *transport, int fd, bool admin)
{
    if (!admin && transport->connection_count >= transport->max_connections) {
        metric_count_error(ERR_TOO_MANY_CONNECTIONS);
        close(fd);
        return;
    }
    lws_adoption_type type = LWS_ADOPT_SOCKET | LWS_ADOPT_HTTP | (admin ? 0 : LWS_ADOPT_ALLOW_SSL);
    struct lws *wsi = lws_adopt_descriptor_vhost(transport->vhost, type,
                                                 (lws_sock_file_fd_type){.sockfd = fd}, NULL, NULL);
    if (!wsi)
        return;
    /* The sweep takes over: each timer that libwebsockets holds makes setting the next slower. */
    lws_set_timeout(wsi, NO_PENDING_TIMEOUT, 0);
    connection_new(transport, wsi, admin)->deadline = ev_now(transport->loop) + HEAD_SECONDS;
}

static void on_client(void *transport, int fd)
{
    adopt(transport, fd, false);
}

static void on_operator(void *transport, int fd)
{
    adopt(transport, fd, true);
}

/* One pass over all connections is far cheaper than libwebsockets' sorted list of timers. */
static void on_sweep(struct ev_loop *loop, ev_timer *sweep, int events)
{
    (void)events;
    struct connection *connection;
    DL_FOREACH (CONTAINER_OF(sweep, struct transport, sweep)->connections, connection) {
        if (connection->deadline > 0 && connection->deadline < ev_now(loop))
            connection_drop_soon(connection);
        else if (connection->socket)
            socket_sweep(connection->socket);
    }
}

/* libwebsockets 4.1 never moves its libev timer forward, so something must always be due soon. */
static void on_lws_tick(lws_sorted_usec_list_t *tick)
{
    lws_sul_schedule(CONTAINER_OF(tick, struct transport, lws_tick)->lws, 0, tick, on_lws_tick,
                     100 * LWS_US_PER_MS);
}

/* No higher than is needed: libwebsockets sizes its tables by it. */
static void set_descriptor_limit(struct transport *transport)
{
    const struct settings *settings = transport->settings;
    long reserved = settings->pool_size + SPARE_DESCRIPTORS;
    long wanted = settings->max_connections + SPARE_CONNECTIONS + reserved;
    struct rlimit limit;
    (void)getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = (rlim_t)wanted < limit.rlim_max ? (rlim_t)wanted : limit.rlim_max;
    (void)setrlimit(RLIMIT_NOFILE, &limit);

    long granted = sysconf(_SC_OPEN_MAX);
    long room = granted > 2 * reserved ? granted - reserved : granted / 2;
    long for_sockets = room - (room / 8 < SPARE_CONNECTIONS ? room / 8 : SPARE_CONNECTIONS);
    transport->max_connections = room;
    transport->max_sockets = settings->max_connections;
    if (for_sockets >= settings->max_connections)
        return;
    transport->max_sockets = for_sockets;
    log_info("the limit of %ld open files leaves room for %ld websockets; for more, raise it "
             "(ulimit -Hn, or LimitNOFILE in systemd)",
             granted, for_sockets);
}

static bool fail_tls(struct error *err, const char *problem, const char *path)
{
    unsigned long cause = ERR_peek_error();
    const char *reason =
        ERR_SYSTEM_ERROR(cause) ? strerror(ERR_GET_REASON(cause)) : ERR_reason_error_string(cause);
    ERR_clear_error();
    return error_set(err, ERR_BAD_SETTING,
                     "give a PEM certificate chain and its PEM key, with no passphrase",
                     "%s in %s: %s", problem, path, reason ? reason : "unknown cause");
}

/* libwebsockets would only log these faults, and starts without a certificate that is missing. */
static bool check_tls_files(const struct settings *settings, struct error *err)
{
    SSL_CTX *trial = SSL_CTX_new(TLS_server_method());
    SSL_CTX_set_default_passwd_cb_userdata(trial, "");
    bool usable = true;
    if (SSL_CTX_use_certificate_chain_file(trial, settings->tls_cert) != 1)
        usable = fail_tls(err, "ROWCAST_TLS_CERT: no usable certificate", settings->tls_cert);
    else if (SSL_CTX_use_PrivateKey_file(trial, settings->tls_key, SSL_FILETYPE_PEM) != 1 ||
             SSL_CTX_check_private_key(trial) != 1)
        usable = fail_tls(err, "ROWCAST_TLS_KEY: no key for the certificate", settings->tls_key);
    SSL_CTX_free(trial);
    return usable;
}

/* Its messages are about single connections, and may quote what clients sent. */
static void discard_lws_log(int level, const char *line)
{
    (void)level, (void)line;
}

static bool start_lws(struct transport *transport, struct error *err)
{
    static const struct lws_protocols protocols[] = {
        {.name = "rowcast",
         .callback = on_lws_callback,
         .rx_buffer_size = SOCKET_READ_BYTES,
         .tx_packet_size = WRITE_CHUNK_BYTES},
        {0},
    };
    static const lws_retry_bo_t no_pings = {0};
    const struct settings *settings = transport->settings;
    void *loop = transport->loop;
    struct lws_context_creation_info info = {
        .options = LWS_SERVER_OPTION_LIBEV | LWS_SERVER_OPTION_EXPLICIT_VHOSTS |
                   (settings->tls_cert ? LWS_SERVER_OPTION_DO_SSL_GLOBAL_INIT : 0),
        .foreign_loops = &loop,
        .port = CONTEXT_PORT_NO_LISTEN_SERVER,
        .protocols = protocols,
        .retry_and_idle_policy = &no_pings,
        .pt_serv_buf_size = HTTP_READ_BYTES,
        .max_http_header_data = MAX_HEAD_BYTES,
        .timeout_secs = HEAD_SECONDS,
        .timeout_secs_ah_idle = HEAD_SECONDS,
        .ssl_cert_filepath = settings->tls_cert,
        .ssl_private_key_filepath = settings->tls_key,
        .ssl_options_set = SSL_OP_NO_TLSv1 | SSL_OP_NO_TLSv1_1 | SSL_OP_NO_RENEGOTIATION,
        .alpn = "http/1.1",
        .gid = (gid_t)-1,
        .uid = (uid_t)-1,
    };
    lws_set_log_level(0, discard_lws_log);
    transport->lws = lws_create_context(&info);
    transport->vhost = transport->lws ? lws_create_vhost(transport->lws, &info) : NULL;
    if (!transport->vhost)
        return error_set(err, ERR_FAILED, "install its libev plugin, libwebsockets-evlib-ev",
                         "cannot start libwebsockets");
    on_lws_tick(&transport->lws_tick);
    return true;
}

static bool start_listening(struct transport *transport, struct error *err)
{
    const struct settings *settings = transport->settings;
    transport->client_listener = listener_open(transport->loop, settings->listen, "ROWCAST_LISTEN",
                                               on_client, transport, err);
    if (!transport->client_listener)
        return false;
    if (settings->admin_listen) {
        transport->admin_listener =
            listener_open(transport->loop, settings->admin_listen, "ROWCAST_ADMIN_LISTEN",
                          on_operator, transport, err);
        if (!transport->admin_listener)
            return false;
        log_info("metrics and the inspector are on http://%s",
                 listener_name(transport->admin_listener));
    }
    log_info("listening on %s://%s", settings->tls_cert ? "https" : "http",
             listener_name(transport->client_listener));
    return true;
}

static void stop_listening(struct transport *transport)
{
    listener_close(transport->client_listener);
    listener_close(transport->admin_listener);
    transport->client_listener = transport->admin_listener = NULL;
}

static void on_drain_deadline(struct ev_loop *loop, ev_timer *deadline, int events)
{
    (void)events;
    log_info("dropping %ld connections that did not end within ROWCAST_DRAIN_TIMEOUT",
             CONTAINER_OF(deadline, struct transport, drain_deadline)->connection_count);
    ev_break(loop, EVBREAK_ALL);
}

struct transport *transport_new(struct ev_loop *loop, const struct settings *settings,
                                struct auth *auth, const struct transport_routes *routes,
                                struct error *err)
{
    if (settings->tls_cert && !check_tls_files(settings, err))
        return NULL;
    struct transport *transport = mem_alloc(sizeof *transport);
    *transport =
        (struct transport){.loop = loop, .settings = settings, .auth = auth, .routes = *routes};
    ev_timer_init(&transport->sweep, on_sweep, SWEEP_SECONDS, SWEEP_SECONDS);
    ev_timer_init(&transport->drain_deadline, on_drain_deadline,
                  (double)settings->drain_timeout_ms / 1000, 0);
    set_descriptor_limit(transport);
    if (!start_lws(transport, err) || !start_listening(transport, err)) {
        transport_free(transport);
        return NULL;
    }
    ev_timer_start(loop, &transport->sweep);
    return transport;
}

void transport_free(struct transport *transport)
{
    if (!transport)
        return;
    stop_listening(transport);
    ev_timer_stop(transport->loop, &transport->sweep);
    ev_timer_stop(transport->loop, &transport->drain_deadline);
    while (transport->connections)
        connection_free(transport->connections);
    if (transport->lws) {
        lws_sul_cancel(&transport->lws_tick);
        lws_context_destroy(transport->lws);
    }
    buf_fini(&transport->message);
    free(transport);
}

void transport_tell_sockets(struct transport *transport)
{
    struct connection *connection;
    DL_FOREACH (transport->connections, connection)
        if (connection->socket)
            socket_tell(connection->socket);
}

void transport_drain(struct transport *transport)
{
    transport->draining = true;
    stop_listening(transport);
    ev_timer_start(transport->loop, &transport->drain_deadline);
    struct connection *connection;
    DL_FOREACH (transport->connections, connection) {
        if (connection->socket)
            socket_go_away(connection->socket);
        else if (connection->phase == HTTP_IDLE)
            connection_drop_soon(connection);
    }
    break_if_drained(transport);
}
