#include "cli/watch/socket.h"

#include "base/buf.h"
#include "base/text.h"

#include <curl/curl.h>
#include <libwebsockets.h>

enum { TICK_US = 100000, PING_AFTER_S = 10, HANG_UP_AFTER_S = 25 };

static const char live_path[] = "/live/v1";

struct watch_socket {
    struct lws_context *lws;
    lws_sorted_usec_list_t ticker;
    const struct watch_socket_events *events;
    void *context;

    char *host, *address;
    int port;
    bool secure;
    struct buf path;

    const char *const *greetings, *const *unsent;
    struct buf message;
    bool open, hanging_up;
};

static char *url_part(CURLU *url, CURLUPart which)
{
    char *part = NULL;
    curl_url_get(url, which, &part, 0);
    char *copy = mem_strdup(part ? part : "");
    curl_free(part);
    return copy;
}

/* The path may be a proxy's prefix, with or without /live/v1 after it. */
static void set_path(struct buf *path, const char *given)
{
    buf_add_str(path, given);
    if (path->len && path->data[path->len - 1] == '/')
        buf_truncate(path, path->len - 1);
    size_t len = strlen(live_path);
    if (path->len < len || strcmp(path->data + path->len - len, live_path) != 0)
        buf_add_str(path, live_path);
}

static bool set_address(struct watch_socket *socket, const char *text, struct error *err)
{
    CURLU *url = curl_url();
    bool parsed = curl_url_set(url, CURLUPART_URL, text,
                               CURLU_NON_SUPPORT_SCHEME | CURLU_GUESS_SCHEME) == CURLUE_OK;
    char *scheme = url_part(url, CURLUPART_SCHEME);
    char *port = url_part(url, CURLUPART_PORT);
    char *path = url_part(url, CURLUPART_PATH);

    socket->host = url_part(url, CURLUPART_HOST);
    socket->address = mem_strndup(socket->host + (*socket->host == '['),
                                  strcspn(socket->host + (*socket->host == '['), "]"));
    socket->secure = strcmp(scheme, "https") == 0 || strcmp(scheme, "wss") == 0;
    socket->port = *port ? (int)strtol(port, NULL, 10) : socket->secure ? 443 : 80;
    set_path(&socket->path, path);
    bool known = socket->secure || strcmp(scheme, "http") == 0 || strcmp(scheme, "ws") == 0;

    free(scheme);
    free(port);
    free(path);
    curl_url_cleanup(url);
    return (parsed && known) ||
           error_set(err, ERR_BAD_SETTING, "write it like http://127.0.0.1:4000",
                     "--url is not an http, https, ws or wss address");
}

static int send_greeting(struct watch_socket *socket, struct lws *wsi)
{
    if (!*socket->unsent)
        return 0;
    size_t len = strlen(*socket->unsent);
    unsigned char *frame = mem_alloc(LWS_PRE + len);
    memcpy(frame + LWS_PRE, *socket->unsent++, len);
    int written = lws_write(wsi, frame + LWS_PRE, len, LWS_WRITE_TEXT);
    free(frame);
    lws_callback_on_writable(wsi);
    return written < 0 ? -1 : 0;
}

static int receive(struct watch_socket *socket, struct lws *wsi, const void *data, size_t len)
{
    buf_add(&socket->message, data, len);
    if (lws_is_final_fragment(wsi) && !socket->hanging_up) {
        socket->events->received(socket->context,
                                 (struct json_span){socket->message.data, socket->message.len});
        buf_truncate(&socket->message, 0);
    }
    return socket->hanging_up ? -1 : 0;
}

/* libwebsockets may report one failure twice, or only through a return value. */
static void report_closed(struct watch_socket *socket, const char *why)
{
    if (!socket->open)
        return;
    socket->open = false;
    socket->events->closed(socket->context, why);
}

static const char *explain(const char *failure)
{
    if (strstr(failure, "SSL") || strstr(failure, "cert"))
        return "TLS failed, perhaps over the certificate; SSL_CERT_FILE names one to trust";
    return text_starts_with(failure, "HS:") ? "it did not accept a websocket at /live/v1" : failure;
}

static int on_event(struct lws *wsi, enum lws_callback_reasons reason, void *user, void *in,
                    size_t len)
{
    struct watch_socket *socket = user;
    if (reason == LWS_CALLBACK_CLIENT_ESTABLISHED)
        lws_callback_on_writable(wsi);
    if (reason == LWS_CALLBACK_CLIENT_WRITEABLE)
        return send_greeting(socket, wsi);
    if (reason == LWS_CALLBACK_CLIENT_RECEIVE)
        return receive(socket, wsi, in, len);
    if (reason == LWS_CALLBACK_CLIENT_CONNECTION_ERROR)
        report_closed(socket, explain(in ? in : "no connection"));
    if (reason == LWS_CALLBACK_CLIENT_CLOSED)
        report_closed(socket, "the connection ended");
    return 0;
}

static void on_tick(lws_sorted_usec_list_t *ticker)
{
    struct watch_socket *socket = CONTAINER_OF(ticker, struct watch_socket, ticker);
    lws_sul_schedule(socket->lws, 0, ticker, on_tick, TICK_US);
    socket->events->tick(socket->context);
}

static bool start_library(struct watch_socket *socket, struct error *err)
{
    static const struct lws_protocols protocols[] = {{.name = "watch", .callback = on_event}, {0}};
    lws_set_log_level(0, NULL);
    socket->lws = lws_create_context(&(struct lws_context_creation_info){
        .port = CONTEXT_PORT_NO_LISTEN,
        .protocols = protocols,
        .options = socket->secure ? LWS_SERVER_OPTION_DO_SSL_GLOBAL_INIT : 0,
        /* It would use http_proxy even for loopback, since it knows nothing of no_proxy. */
        .http_proxy_address = "",
        .fd_limit_per_thread = 16,
        .uid = -1,
        .gid = -1,
    });
    if (!socket->lws)
        return error_set(err, ERR_FAILED, NULL, "libwebsockets did not start");

    lws_sul_schedule(socket->lws, 0, &socket->ticker, on_tick, TICK_US);
    return true;
}

struct watch_socket *watch_socket_new(const char *url, const char *const *greetings,
                                      const struct watch_socket_events *events, void *context,
                                      struct error *err)
{
    struct watch_socket *socket = mem_alloc(sizeof *socket);
    *socket = (struct watch_socket){.events = events, .context = context, .greetings = greetings};
    if (set_address(socket, url, err) && start_library(socket, err))
        return socket;
    watch_socket_free(socket);
    return NULL;
}

void watch_socket_free(struct watch_socket *socket)
{
    socket->open = false;
    if (socket->lws) {
        lws_sul_cancel(&socket->ticker);
        lws_context_destroy(socket->lws);
    }
    free(socket->host);
    free(socket->address);
    buf_fini(&socket->path);
    buf_fini(&socket->message);
    free(socket);
}

void watch_socket_connect(struct watch_socket *socket)
{
    static const lws_retry_bo_t heartbeat = {.secs_since_valid_ping = PING_AFTER_S,
                                             .secs_since_valid_hangup = HANG_UP_AFTER_S};
    socket->unsent = socket->greetings;
    socket->open = true;
    socket->hanging_up = false;
    buf_truncate(&socket->message, 0);

    struct lws_client_connect_info target = {
        .context = socket->lws,
        .address = socket->address,
        .port = socket->port,
        .path = socket->path.data,
        .host = socket->host,
        .ssl_connection = socket->secure ? LCCSCF_USE_SSL : 0,
        .local_protocol_name = "watch",
        .retry_and_idle_policy = &heartbeat,
        .userdata = socket,
    };
    if (!lws_client_connect_via_info(&target))
        report_closed(socket, "no connection");
}

void watch_socket_hang_up(struct watch_socket *socket)
{
    socket->hanging_up = true;
}

void watch_socket_serve(struct watch_socket *socket)
{
    lws_service(socket->lws, 0);
}
