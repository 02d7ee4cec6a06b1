/*
 * An HTTP connection carries one request at a time: idle, reading the body, being handled, writing
 * the response, and idle again. Nothing is read from the client between the request's end and the
 * response's, because libwebsockets would spin on it.
 */
#include "net/exchange.h"

#include "base/text.h"
#include "net/cors.h"

#include <strings.h>

enum {
    /* Longer than load balancers keep theirs, so that they close first. */
    IDLE_SECONDS = 75,
    BODY_SECONDS = 300,
    STALLED_WRITE_SECONDS = 60,
    DISCARD_SECONDS = 10,
};

static void enter(struct connection *connection, enum http_phase phase)
{
    static const int seconds_allowed[] = {[HTTP_IDLE] = IDLE_SECONDS,
                                          [HTTP_READING] = BODY_SECONDS,
                                          [HTTP_WRITING] = STALLED_WRITE_SECONDS,
                                          [HTTP_DISCARDING] = DISCARD_SECONDS};
    int seconds = seconds_allowed[phase];
    connection->phase = phase;
    connection->deadline = seconds ? connection_now(connection) + seconds : 0;
    lws_set_timeout(connection->wsi, NO_PENDING_TIMEOUT, 0);
}

static bool header_is(const struct http_exchange *exchange, const char *name, const char *value)
{
    const char *sent = http_header(exchange, name);
    return sent && strcasecmp(sent, value) == 0;
}

static bool is_method(const struct http_exchange *exchange, const char *method)
{
    return strcmp(exchange->request.method, method) == 0;
}

static bool write_now(struct connection *connection)
{
    return connection_write(connection, outbox_len(&connection->outbox));
}

void http_respond(struct http_exchange *exchange, int status, const char *content_type,
                  const char *body, size_t len)
{
    struct connection *connection = exchange->connection;
    if (connection && !connection->doomed) {
        connection->last_response |= connection->transport->draining;
        if (connection->last_response)
            http_add_header(exchange, "Connection", "close");
        exchange_encode_response(exchange, &connection->outbox, status, content_type, body, len);
        if (connection->phase == HTTP_HANDLING) {
            enter(connection, HTTP_WRITING);
            connection_flush_soon(connection);
            connection_account(connection);
        }
    }
    exchange_free(exchange);
}

/* Answers a request whose body has not been read. The connection cannot be used again. */
static bool refuse_at_once(struct connection *connection, int status, const struct error *err)
{
    connection->last_response = true;
    connection->incoming_bytes = 0;
    enter(connection, HTTP_DISCARDING);
    http_refuse(connection->exchange, status, NULL, err);
    return write_now(connection);
}

static void handle(struct connection *connection)
{
    struct http_exchange *exchange = connection->exchange;
    struct transport *transport = connection->transport;
    exchange->request.body = buf_str(&exchange->body);
    exchange->request.body_len = exchange->body.len;
    connection->incoming_bytes = 0;
    /* libwebsockets cannot tell where a chunked body ends, so no request can follow one. */
    connection->last_response = strcmp(exchange->version, "HTTP/1.1") != 0 ||
                                header_is(exchange, "connection", "close") || exchange->chunked;
    enter(connection, HTTP_HANDLING);
    lws_rx_flow_control(connection->wsi, false);
    connection_account(connection);
    if (is_method(exchange, "OPTIONS"))
        cors_answer_preflight(exchange);
    else
        transport->routes.request(transport->routes.context, exchange);
}

static int check_body_size(size_t len, long limit, struct error *err)
{
    if (len <= (size_t)limit)
        return 0;
    error_fill(err, ERR_MESSAGE_TOO_LARGE, "send fewer rows, or raise ROWCAST_MAX_BODY_BYTES",
               "a body may have at most %ld bytes", limit);
    return HTTP_STATUS_REQ_ENTITY_TOO_LARGE;
}

/* Returns 0, or the status with which to refuse. `*len` is how much libwebsockets will read. */
static int check_body_length(struct http_exchange *exchange, long limit, size_t *len,
                             struct error *err)
{
    const char *declared = http_header(exchange, "content-length");
    bool needs_length =
        is_method(exchange, "POST") || is_method(exchange, "PATCH") || is_method(exchange, "PUT");
    *len = declared ? strtoull(declared, NULL, 10) : needs_length;
    if (needs_length && !declared && header_is(exchange, "transfer-encoding", "chunked")) {
        exchange->chunked = ARENA_NEW(&exchange->arena, struct chunked, 1);
        return 0;
    }
    if (http_header(exchange, "transfer-encoding") || (needs_length && !declared)) {
        error_fill(err, ERR_BAD_MESSAGE, "only POST and PATCH may send chunks instead",
                   "the request needs a Content-Length header, and no Transfer-Encoding");
        return HTTP_STATUS_LENGTH_REQUIRED;
    }
    long number;
    if (declared && !text_to_number(declared, &number)) {
        *len = 0;
        error_fill(err, ERR_BAD_MESSAGE, "send it once, as a count of bytes",
                   "Content-Length is not a number");
        return HTTP_STATUS_BAD_REQUEST;
    }
    return check_body_size(*len, limit, err);
}

static bool check_head(struct http_exchange *exchange, char *path, struct error *err)
{
    if (exchange->has_nul_argument)
        return error_set(err, ERR_BAD_MESSAGE, "PostgreSQL's text cannot hold it",
                         "the URL holds %%00");
    /* libwebsockets ends the URL at an encoded line break or a bare space, losing later filters. */
    if (!exchange->version)
        return error_set(err, ERR_UNSUPPORTED, "filter with the match operator and \\n",
                         "a line break (%%0A or %%0D) in a URL is not supported");
    if (!exchange_join_preferences(exchange, path))
        return error_set(err, ERR_BAD_MESSAGE, "join preferences with commas",
                         "the request has too many Prefer headers, or two request lines");
    return strcmp(exchange->version, "HTTP/1.1") == 0 ||
           strcmp(exchange->version, "HTTP/1.0") == 0 ||
           error_set(err, ERR_BAD_MESSAGE, "write a space in a URL as %20",
                     "the URL is not followed by HTTP/1.1");
}

bool http_connection_begin(struct connection *connection, char *path)
{
    if (connection->phase != HTTP_IDLE)
        return false;
    const struct settings *settings = connection->transport->settings;
    struct http_exchange *exchange = exchange_new(connection);
    struct error err;
    size_t len = 0;
    int refusal = check_body_length(exchange, settings->max_body_bytes, &len, &err);
    if (!check_head(exchange, path, &err))
        refusal = HTTP_STATUS_BAD_REQUEST;
    if (!cors_admit(settings, exchange, &err))
        refusal = HTTP_STATUS_FORBIDDEN;
    /* Closing with the body unread would reset the connection, and the answer could be lost. */
    if (refusal)
        return refuse_at_once(connection, refusal, &err) && len > 0;
    if (len == 0) {
        handle(connection);
        return true;
    }
    enter(connection, HTTP_READING);
    if (!header_is(exchange, "expect", "100-continue"))
        return true;
    static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
    outbox_add(&connection->outbox, go_on, strlen(go_on));
    return write_now(connection);
}

static bool take_chunks(struct connection *connection, const char *data, size_t len)
{
    struct http_exchange *exchange = connection->exchange;
    struct error err;
    if (!chunked_take(exchange->chunked, data, len, &exchange->body)) {
        error_fill(&err, ERR_BAD_MESSAGE, "send the body whole, with a Content-Length",
                   "the body's chunks are malformed");
        return refuse_at_once(connection, HTTP_STATUS_BAD_REQUEST, &err);
    }
    int refusal =
        check_body_size(exchange->body.len, connection->transport->settings->max_body_bytes, &err);
    if (refusal)
        return refuse_at_once(connection, refusal, &err);
    if (exchange->chunked->expected == CHUNKS_COMPLETE) {
        connection_flush_soon(connection);
        handle(connection);
    }
    return true;
}

bool http_connection_take_body(struct connection *connection, const char *data, size_t len)
{
    if (connection->phase != HTTP_READING || connection->doomed)
        return true;
    connection->incoming_bytes += len;
    connection_account(connection);
    if (connection->exchange->chunked)
        return connection->doomed || take_chunks(connection, data, len);
    buf_add(&connection->exchange->body, data, len);
    return true;
}

bool http_connection_end_body(struct connection *connection)
{
    if (connection->phase == HTTP_READING && connection->exchange->chunked)
        return false; /* libwebsockets reads at most 100 MB of it */
    if (connection->phase == HTTP_READING && !connection->doomed)
        handle(connection);
    return connection->phase != HTTP_DISCARDING;
}

/* libwebsockets writes nothing while it may not read, so it may for the moment of a write. */
void http_connection_flush(struct connection *connection)
{
    /* After the last chunk it awaits more of the body, and has set a timeout for that. */
    if (connection->phase == HTTP_HANDLING)
        lws_set_timeout(connection->wsi, NO_PENDING_TIMEOUT, 0);
    if (connection->phase != HTTP_WRITING)
        return;
    ev_io_start(connection->transport->loop, &connection->flush);
    lws_rx_flow_control(connection->wsi, true);
    if (connection_service(connection) && connection->phase == HTTP_WRITING)
        lws_rx_flow_control(connection->wsi, false);
}

/*
 * libwebsockets 4.1 reads freed memory when a pipelined request has a body, so such a client is
 * left to send the rest again. The answer covers all connections, which errs on the safe side.
 */
static bool may_have_pipelined(const struct connection *connection)
{
    const int no_timeout = -1; /* any other may be cut to 0 by a timer that is nearly due */
    return lws_service_adjust_timeout(connection->transport->lws, no_timeout, 0) == 0;
}

bool http_connection_write(struct connection *connection)
{
    if (connection->phase != HTTP_WRITING)
        return true;
    size_t len = outbox_len(&connection->outbox);
    if (!connection_write(connection, len < WRITE_CHUNK_BYTES ? len : WRITE_CHUNK_BYTES))
        return false;
    if (outbox_len(&connection->outbox) || connection->unsent_bytes) {
        enter(connection, HTTP_WRITING);
        return true;
    }
    ev_io_stop(connection->transport->loop, &connection->flush);
    if (connection->last_response || connection->transport->draining ||
        may_have_pipelined(connection) || lws_http_transaction_completed(connection->wsi))
        return false;
    enter(connection, HTTP_IDLE);
    return true;
}

/* Returns 0, or the status with which to refuse. */
static int check_upgrade(struct http_exchange *exchange, struct error *err)
{
    const struct transport *transport = exchange->connection->transport;
    if (!cors_admit(transport->settings, exchange, err))
        return HTTP_STATUS_FORBIDDEN;
    if (!header_is(exchange, "upgrade", "websocket")) {
        error_fill(err, ERR_UNSUPPORTED, "use HTTP/1.1", "only websocket upgrades are supported");
        return HTTP_STATUS_BAD_REQUEST;
    }
    exchange->protocol = transport->routes.upgrade(transport->routes.context, exchange);
    if (!exchange->protocol) {
        error_fill(err, ERR_UNSUPPORTED, "connect to /live/v1",
                   "no websocket is served at this path");
        return HTTP_STATUS_NOT_FOUND;
    }
    if (exchange->request.admin || transport->socket_count < transport->max_sockets)
        return 0;
    http_add_header(exchange, "Retry-After", "5");
    error_fill(err, ERR_TOO_MANY_CONNECTIONS, "try again later, or raise ROWCAST_MAX_CONNECTIONS",
               "the server is at its limit of %ld websockets", transport->max_sockets);
    return HTTP_STATUS_SERVICE_UNAVAILABLE;
}

bool http_connection_confirm_upgrade(struct connection *connection, char *protocol)
{
    if (connection->exchange || connection->phase != HTTP_IDLE)
        return false;
    /* Java's client offers HTTP/2 with every request. Unnamed, libwebsockets passes over it. */
    if (strcasecmp(protocol, "h2c") == 0) {
        *protocol = '\0';
        return true;
    }
    struct error err;
    int refusal = check_upgrade(exchange_new(connection), &err);
    if (refusal)
        (void)refuse_at_once(connection, refusal, &err);
    return !refusal;
}

void http_connection_upgraded(struct connection *connection)
{
    socket_open(connection, connection->exchange->protocol, connection->exchange);
    exchange_free(connection->exchange);
}

void http_connection_closed(struct connection *connection)
{
    if (!connection->exchange)
        return;
    if (connection->phase == HTTP_HANDLING)
        connection->exchange->connection = NULL;
    else
        exchange_free(connection->exchange);
}
