/*
 * An HTTP/1.1 connection. It works on one request at a time:
 *
 *   IDLE -> READING_HEAD -> READING_BODY -> HANDLING -> WRITING -> IDLE
 *
 * A request that is refused while it is being read goes straight to WRITING. Its connection then
 * goes to LINGERING, where it discards input until the client closes: closing with bytes unread
 * would reset the connection, and the client might never see the refusal.
 *
 * The socket is read in every state, which is how a client's leaving is noticed during HANDLING.
 * Pipelined requests wait in `backlog`, and each starts in a turn of its own.
 */
#include "net/http_connection.h"

#include "base/json_writer.h"
#include "base/metrics.h"
#include "base/utf8.h"
#include "net/request_parser.h"

#include <assert.h>
#include <math.h>

enum {
    READ_BYTES = 64 * 1024,
    /* With this much in the backlog, reading stops until the backlog has been served. */
    MAX_BACKLOG_BYTES = 64 * 1024,
    HEAD_SECONDS = 20,
    BODY_SECONDS = 300,
    BODY_PAUSE_SECONDS = 20,
};

enum http_state { IDLE, READING_HEAD, READING_BODY, HANDLING, WRITING, LINGERING, HTTP_STATES };

static const struct {
    int seconds; /* that it may last; 0 for no limit */
    bool leads_to[HTTP_STATES];
} states[HTTP_STATES] = {
    /* Longer than load balancers keep theirs, so that they close first. */
    [IDLE] = {75, {[READING_HEAD] = true}},
    [READING_HEAD] = {HEAD_SECONDS, {[READING_BODY] = true, [WRITING] = true}},
    [READING_BODY] = {BODY_PAUSE_SECONDS, {[HANDLING] = true, [WRITING] = true}},
    [HANDLING] = {0, {[WRITING] = true}},
    /* The time starts again with each piece that the client takes. */
    [WRITING] = {60, {[WRITING] = true, [IDLE] = true, [LINGERING] = true}},
    [LINGERING] = {10, {0}},
};

struct http_connection {
    struct connection base;
    const struct http_endpoint *endpoint;
    struct stream *stream; /* NULL once a websocket has taken it */
    struct in6_addr peer;

    enum http_state state;
    ev_tstamp entered_at;
    struct http_exchange *exchange; /* in the two reading states and in HANDLING */
    struct response response;       /* in WRITING */
    bool closes;                    /* after that response */
    bool cut_short;                 /* its request was not read to the end */
    struct buf backlog;
};

struct http_exchange {
    struct http_connection *connection; /* NULL once the client has left */
    struct request_parser parser;
    struct buf response_headers;
    void (*on_abandoned)(void *context);
    void *context;
};

static void enter(struct http_connection *http, enum http_state state)
{
    assert(states[http->state].leads_to[state]);
    assert((http->exchange != NULL) == (state >= READING_HEAD && state <= HANDLING));
    http->state = state;
    http->entered_at = connection_now(&http->base);
    http->base.deadline = states[state].seconds ? http->entered_at + states[state].seconds : 0;
}

static bool is_reading(const struct http_connection *http)
{
    return http->state <= READING_BODY && !http->base.doomed;
}

/* A request that is being handled is its handler's to count. */
static void count_memory(struct http_connection *http)
{
    if (http->base.doomed)
        return;
    size_t arriving = http->exchange && is_reading(http) ? http_request_bytes(http->exchange) : 0;
    connection_hold(&http->base, arriving + http->backlog.len + http->response.bytes.len +
                                     stream_unsent(http->stream));
}

/* The exchange */

const struct http_request *http_request(const struct http_exchange *exchange)
{
    return &exchange->parser.request;
}

size_t http_request_bytes(const struct http_exchange *exchange)
{
    return request_parser_bytes(&exchange->parser);
}

const char *http_argument(const struct http_exchange *exchange, const char *name)
{
    const struct http_request *request = http_request(exchange);
    size_t len = strlen(name);
    for (size_t i = 0; i < request->argument_count; i++)
        if (strncmp(request->arguments[i], name, len) == 0 && request->arguments[i][len] == '=')
            return request->arguments[i] + len + 1;
    return NULL;
}

const char *http_header(const struct http_exchange *exchange, const char *name)
{
    return http_headers_get(http_request(exchange)->headers, name);
}

bool http_is_abandoned(const struct http_exchange *exchange)
{
    return !exchange->connection;
}

void http_on_abandoned(struct http_exchange *exchange, void (*on_abandoned)(void *context),
                       void *context)
{
    exchange->on_abandoned = on_abandoned;
    exchange->context = context;
}

/* Control characters become spaces, so that no value can start another header. */
void http_add_header(struct http_exchange *exchange, const char *name, const char *value)
{
    struct buf *headers = &exchange->response_headers;
    buf_add_str(headers, name);
    buf_add_str(headers, ": ");
    size_t start = headers->len;
    buf_add_str(headers, value);
    for (char *c = headers->data + start; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7F)
            *c = ' ';
    buf_add_str(headers, "\r\n");
}

static void exchange_free(struct http_exchange *exchange)
{
    if (exchange->connection)
        exchange->connection->exchange = NULL;
    request_parser_fini(&exchange->parser);
    buf_fini(&exchange->response_headers);
    free(exchange);
}

/* A file that is being sent takes a descriptor too. */
static void count_descriptors(struct http_connection *http)
{
    int descriptors = http->response.file ? 2 : 1;
    http->base.set->descriptors += descriptors - http->base.descriptors;
    http->base.descriptors = descriptors;
}

static void respond(struct http_exchange *exchange, struct response_parts parts)
{
    struct http_connection *http = exchange->connection;
    if (!http || http->base.doomed) {
        if (parts.file)
            (void)fclose(parts.file);
        exchange_free(exchange);
        return;
    }

    http->cut_short = http->state != HANDLING;
    http->closes = !request_parser_keeps_alive(&exchange->parser) || http->base.set->draining;
    parts.headers = buf_str(&exchange->response_headers);
    parts.closes = http->closes;
    response_init(&http->response, http_request(exchange), &parts);
    exchange_free(exchange);

    enter(http, WRITING);
    connection_flush_soon(&http->base);
    count_descriptors(http);
    count_memory(http);
}

void http_respond(struct http_exchange *exchange, int status, const char *content_type,
                  const char *body, size_t len)
{
    respond(exchange,
            (struct response_parts){
                .status = status, .content_type = content_type, .body = body, .body_len = len});
}

void http_respond_file(struct http_exchange *exchange, const char *content_type, FILE *file,
                       size_t len)
{
    const struct http_connection *http = exchange->connection;
    if (!http || http->base.set->descriptors < http->base.set->max_descriptors) {
        respond(exchange,
                (struct response_parts){
                    .status = 200, .content_type = content_type, .file = file, .body_len = len});
        return;
    }

    struct error err;
    error_fill(&err, ERR_TOO_MANY_CONNECTIONS, "try again later",
               "the server is at its limit of open files");
    (void)fclose(file);
    http_refuse(exchange, 503, NULL, &err);
}

/* A message may quote a header, which can hold any bytes. */
static void add_member(struct buf *body, const char *name, const char *text)
{
    if (!utf8_is_valid(text, strlen(text)))
        text = "the text is not UTF-8";
    json_put_text(body, name, *text ? text : NULL);
}

void http_refuse(struct http_exchange *exchange, int status, const char *code,
                 const struct error *err)
{
    struct buf body = {0};
    json_begin_object(&body, NULL);
    add_member(&body, "code", code ? code : error_kinds[err->code].name);
    add_member(&body, "details", err->detail);
    add_member(&body, "hint", err->hint);
    add_member(&body, "message", err->message);
    json_end_object(&body);

    metric_count_error(err->code);
    http_respond(exchange, status, "application/json; charset=utf-8", body.data, body.len);
    buf_fini(&body);
}

struct stream *http_take_stream(struct http_exchange *exchange)
{
    struct http_connection *http = exchange->connection;
    if (!http || http->base.doomed || http->backlog.len || stream_unsent(http->stream))
        return NULL;
    assert(http->state == HANDLING);
    struct stream *stream = http->stream;
    http->stream = NULL;
    connection_drop_soon(&http->base);
    return stream;
}

/* Reading requests */

static void begin_request(struct http_connection *http)
{
    http->exchange = mem_alloc(sizeof *http->exchange);
    http->exchange->connection = http;
    request_parser_init(&http->exchange->parser, (size_t)http->base.set->settings->max_body_bytes);
    enter(http, READING_HEAD);
}

/* Completes the head with what the connection knows, and asks the site. False if it is refused. */
static bool admit(struct http_connection *http)
{
    const struct http_endpoint *endpoint = http->endpoint;
    struct http_request *request = &http->exchange->parser.request;
    request->admin = endpoint->site.admin;
    request->client = client_address_find(http->peer, request->headers, endpoint->trusted_proxies);

    struct error err;
    if (endpoint->site.admit(http->base.set->settings, http->exchange, &err))
        return true;
    http_refuse(http->exchange, 403, NULL, &err);
    return false;
}

static void invite_body(struct http_connection *http)
{
    static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
    if (http_header(http->exchange, "expect") && !http_request(http->exchange)->is_http_1_0 &&
        !stream_write(http->stream, go_on, strlen(go_on)))
        connection_drop_soon(&http->base);
}

/* Parses no further than the end of one request, and moves `*data` past what it has used. */
static void read_request(struct http_connection *http, const char **data, const char *end)
{
    if (http->state == IDLE)
        begin_request(http);
    struct request_parser *parser = &http->exchange->parser;
    struct error err;
    enum parse_step step = request_parser_feed(parser, data, end, &err);

    if (http->state == READING_HEAD && step != PARSE_MORE && !admit(http))
        return;
    if (step == PARSE_HEAD) {
        enter(http, READING_BODY);
        step = request_parser_feed(parser, data, end, &err);
        if (step == PARSE_MORE)
            invite_body(http);
    }

    if (step == PARSE_REFUSED)
        http_refuse(http->exchange, parser->refusal, NULL, &err);
    else if (step == PARSE_DONE)
        enter(http, HANDLING);
    else if (http->state == READING_BODY)
        http->base.deadline =
            fmin(connection_now(&http->base) + BODY_PAUSE_SECONDS, http->entered_at + BODY_SECONDS);
}

static void read_unless_backed_up(struct http_connection *http)
{
    stream_set_reading(http->stream, http->backlog.len < MAX_BACKLOG_BYTES);
}

static void take_input(struct http_connection *http, const char *data, size_t len)
{
    const char *end = data + len;
    bool parses = is_reading(http) && !http->backlog.len;
    if (parses)
        read_request(http, &data, end);

    if (data < end && !http->cut_short && http->state != LINGERING)
        buf_add(&http->backlog, data, (size_t)(end - data));
    read_unless_backed_up(http);

    /* The handler comes last, as it may take the stream. Eviction leaves this request to it. */
    bool is_ready = parses && http->state == HANDLING;
    count_memory(http);
    if (is_ready)
        http->endpoint->site.handle(http->endpoint->site.context, http->exchange);
}

static void serve_backlog(struct http_connection *http)
{
    struct buf backlog = http->backlog;
    http->backlog = (struct buf){0};
    take_input(http, backlog.data, backlog.len);
    buf_fini(&backlog);
}

static void on_readable(void *owner)
{
    struct http_connection *http = owner;
    if (http->base.doomed)
        return;
    char data[READ_BYTES];
    ssize_t len = stream_read(http->stream, data, sizeof data);
    if (len > 0)
        take_input(http, data, (size_t)len);
    if (len != STREAM_ENDED)
        return;

    /* What has been answered is still sent. The end is read again when that is done. */
    if (http->state == WRITING || (http->state == IDLE && http->backlog.len))
        stream_set_reading(http->stream, false);
    else
        connection_drop_soon(&http->base);
}

/* Writing responses */

static void finish_response(struct http_connection *http)
{
    response_fini(&http->response);
    count_descriptors(http);
    if (!http->closes && !http->base.set->draining) {
        enter(http, IDLE);
        read_unless_backed_up(http);
        if (http->backlog.len)
            stream_await_drain(http->stream);
    } else if (http->cut_short || http->backlog.len) {
        enter(http, LINGERING);
        buf_fini(&http->backlog);
        read_unless_backed_up(http);
        stream_end_output(http->stream);
    } else {
        connection_drop_soon(&http->base);
    }
}

/* One piece a turn, so that a large response holds up nobody. */
static void write_response(struct http_connection *http)
{
    size_t len = 0;
    const char *piece = "";
    if (response_has_more(&http->response))
        piece = response_take(&http->response, http->endpoint->compressor,
                              ev_iteration(http->base.set->loop), &len);
    if (!piece || !stream_write(http->stream, piece, len)) {
        connection_drop_soon(&http->base);
        return;
    }
    http->base.moved_at = connection_now(&http->base);

    if (response_has_more(&http->response) || stream_unsent(http->stream)) {
        enter(http, WRITING);
        stream_await_drain(http->stream);
    } else {
        finish_response(http);
    }
    count_memory(http);
}

static void on_drained(void *owner)
{
    struct http_connection *http = owner;
    if (http->base.doomed)
        return;
    if (http->state == WRITING)
        write_response(http);
    else if (http->state == IDLE && http->backlog.len)
        serve_backlog(http);
}

/* As a kind of connection */

static struct http_connection *http_of(struct connection *connection)
{
    return CONTAINER_OF(connection, struct http_connection, base);
}

static void flush(struct connection *connection)
{
    if (http_of(connection)->state == WRITING)
        write_response(http_of(connection));
}

static void evict(struct connection *connection, const char *setting)
{
    (void)setting;
    metric_count_error(ERR_TOO_SLOW);
    response_fini(&http_of(connection)->response);
    connection_drop_soon(connection);
}

static void drain(struct connection *connection)
{
    if (http_of(connection)->state == IDLE)
        connection_drop_soon(connection);
}

static void http_free(struct connection *connection)
{
    struct http_connection *http = http_of(connection);
    struct http_exchange *abandoned = http->state == HANDLING ? http->exchange : NULL;
    if (abandoned)
        abandoned->connection = NULL;
    else if (http->exchange)
        exchange_free(http->exchange);

    stream_free(http->stream);
    response_fini(&http->response);
    buf_fini(&http->backlog);
    connection_fini(connection);
    free(http);

    if (abandoned && abandoned->on_abandoned)
        abandoned->on_abandoned(abandoned->context);
}

void http_connection_open(const struct http_endpoint *endpoint, struct stream *stream,
                          struct in6_addr peer)
{
    static const struct connection_kind kind = {
        .flush = flush, .evict = evict, .drain = drain, .free = http_free};
    static const struct stream_events events = {.readable = on_readable, .drained = on_drained};
    struct http_connection *http = mem_alloc(sizeof *http);
    *http = (struct http_connection){
        .base = {endpoint->connections, &kind, .descriptors = 1, .admin = endpoint->site.admin},
        .endpoint = endpoint,
        .stream = stream,
        .peer = peer,
    };
    connection_init(&http->base);
    http->base.deadline = connection_now(&http->base) + HEAD_SECONDS;
    stream_set_owner(stream, &events, http);
}
