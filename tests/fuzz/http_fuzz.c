/*
 * The bytes that a client sends on one connection. The parser must read the same requests from them
 * whole as byte by byte. They are then served over a socket pair, through the origin checks and
 * REST's reading of headers, and no text of theirs may start a header of the response.
 */
#include "../support/blog_catalog.h"
#include "api/cors.h"
#include "api/rest/call.h"
#include "fuzz.h"
#include "net/http_connection.h"
#include "net/request_parser.h"

#include <assert.h>
#include <sys/param.h>
#include <unistd.h>

enum { MAX_BODY_BYTES = 1000, MAX_INPUT_BYTES = 16 * 1024, GZIPPED_BYTES = 9000 };

static void describe(const struct http_request *request, struct buf *out)
{
    buf_printf(out, "%s %s %d\n", request->method, request->path, request->wants_websocket);
    for (size_t i = 0; i < request->argument_count; i++)
        buf_printf(out, "%s\n", request->arguments[i]);
    for (struct http_field field = {0}; http_headers_next(request->headers, &field);) {
        assert(!strpbrk(field.name, " \t\r\n:") && !strpbrk(field.value, "\r\n"));
        buf_printf(out, "%s: %s\n", field.name, field.value);
    }
    buf_add(out, request->body, request->body_len);
}

/* Describes each request that is accepted, and where it ends. */
static void parse_all(const char *data, const char *end, size_t stride, struct buf *out)
{
    for (bool goes_on = true; goes_on && data < end;) {
        struct request_parser parser;
        struct error err;
        enum parse_step step = PARSE_MORE;
        request_parser_init(&parser, MAX_BODY_BYTES);
        while (step == PARSE_HEAD || (step == PARSE_MORE && data < end))
            step =
                request_parser_feed(&parser, &data, data + MIN(stride, (size_t)(end - data)), &err);

        if (step == PARSE_DONE) {
            describe(&parser.request, out);
            buf_printf(out, "%td\n", end - data);
        }
        goes_on = request_parser_keeps_alive(&parser);
        request_parser_fini(&parser);
    }
}

static void check_splitting(const char *data, size_t size)
{
    struct buf whole = {0}, bytewise = {0};
    parse_all(data, data + size, size, &whole);
    parse_all(data, data + size, 1, &bytewise);
    assert(whole.len == bytewise.len && !memcmp(buf_str(&whole), buf_str(&bytewise), whole.len));
    buf_fini(&whole);
    buf_fini(&bytewise);
}

static void handle(void *settings, struct http_exchange *exchange)
{
    struct rest_call call = {.exchange = exchange, .catalog = blog_catalog_new()};
    (void)(cors_check_own_origin(exchange, &call.err) &&
           cors_check_admin_host(settings, exchange, &call.err));

    call.statement.query.err = &call.err;
    if (rest_read_request(&call, "posts")) {
        static const char body[GZIPPED_BYTES];
        assert(call.request.range_start >= 0 && call.request.range_end >= 0);
        http_add_header(exchange, "Preference-Applied", buf_str(&call.applied));
        http_add_header(exchange, "Location", http_request(exchange)->path);
        http_respond(exchange, 200, "text/plain", body, sizeof body);
    } else {
        http_refuse(exchange, 400, NULL, &call.err);
    }
    buf_fini(&call.applied);
    statement_release(&call.statement);
    catalog_unref(call.catalog);
}

/* Each line of the first response's head starts with a name of ours. */
static void check_head(const char *line)
{
    for (; *line && *line != '\r'; line += strlen("\r\n")) {
        assert(strchr("HDACVPLTX", *line));
        line += strcspn(line, "\r\n");
        assert(strncmp(line, "\r\n", 2) == 0);
    }
}

static void serve(struct http_endpoint *endpoint, const char *data, size_t size)
{
    struct ev_loop *loop = endpoint->connections->loop;
    int ends[2];
    assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    assert(write(ends[0], data, size) == (ssize_t)size && shutdown(ends[0], SHUT_WR) == 0);
    http_connection_open(endpoint, stream_new(loop, ends[1], NULL), in6addr_loopback);

    struct buf answer = {0};
    while (endpoint->connections->list) {
        ev_run(loop, EVRUN_NOWAIT);
        ssize_t len;
        while ((len = read(ends[0], buf_reserve(&answer, MAX_INPUT_BYTES), MAX_INPUT_BYTES)) > 0)
            buf_truncate(&answer, answer.len + (size_t)len);
    }
    check_head(buf_str(&answer));
    buf_fini(&answer);
    close(ends[0]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size || size > MAX_INPUT_BYTES)
        return 0;
    check_splitting((const char *)data, size);

    struct settings settings = {
        .admin_listen = "stats.example:4001",
        .admin_hosts = {(const char *[]){"*.ops.example"}, 1},
        .allowed_origins = {(const char *[]){"https://app.example/"}, size & 1},
        .max_body_bytes = MAX_BODY_BYTES,
        .max_total_queue_bytes = size & 2 ? GZIPPED_BYTES : INT32_MAX,
    };
    struct ev_loop *loop = ev_loop_new(EVFLAG_NOENV);
    struct connection_set connections;
    struct compressor compressor = {0};
    struct ip_ranges proxies = {&(struct ip_range){.prefix_bits = 80}, 1};
    struct http_site site = {.admit = cors_admit, .handle = handle, .context = &settings};
    connection_set_init(&connections, loop, &settings);
    serve(&(struct http_endpoint){site, &connections, &compressor, &proxies}, (const char *)data,
          size);

    connection_set_fini(&connections);
    compressor_fini(&compressor);
    ev_loop_destroy(loop);
    return 0;
}
