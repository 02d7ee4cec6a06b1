/*
 * A method, then on each line the value of one of the headers that exchange.c keeps, in its order.
 * Whatever they hold, the request is read or refused, and no value starts a header of the response.
 */
#include "../support/blog_catalog.h"
#include "api/rest/call.h"
#include "fuzz.h"
#include "net/cors.h"
#include "net/exchange.h"

#include <assert.h>

static void try_rest(struct http_exchange *exchange)
{
    struct rest_call call = {.exchange = exchange, .catalog = blog_catalog_new()};
    call.statement.query.err = &call.err;
    if (rest_read_request(&call, "posts"))
        assert(call.request.range_start >= 0 && call.request.range_end >= 0);
    else
        assert(call.err.message[0]);
    http_add_header(exchange, "Preference-Applied", buf_str(&call.applied));
    buf_fini(&call.applied);
    statement_release(&call.statement);
    catalog_unref(call.catalog);
}

static void try_origin(struct http_exchange *exchange, size_t options)
{
    struct settings settings = {.admin_listen = "stats.example:4001"};
    settings.admin_hosts = (struct text_list){(const char *[]){"*.ops.example"}, 1};
    settings.allowed_origins =
        (struct text_list){(const char *[]){"https://app.example/"}, options & 1};
    exchange->request.admin = options & 2;
    struct error err;
    assert(cors_admit(&settings, exchange, &err) || err.code == ERR_ORIGIN_NOT_ALLOWED);
}

static void check_response_headers(const char *line)
{
    for (; *line; line += strlen("\r\n")) {
        assert(strchr("AVP", *line));
        line += strcspn(line, "\r\n");
        assert(strncmp(line, "\r\n", 2) == 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = mem_strndup((const char *)data, size), *rest = text;
    struct http_exchange exchange = {
        .request = {.method = strsep(&rest, "\n"), .path = "/", .body = "{}", .body_len = 2}};
    for (size_t i = 0; i < KEPT_HEADER_COUNT && rest; i++) {
        const char *value = strsep(&rest, "\n");
        exchange.headers[i] = *value ? arena_strdup(&exchange.arena, value) : NULL;
    }
    try_rest(&exchange);
    try_origin(&exchange, size);
    check_response_headers(buf_str(&exchange.response_headers));
    buf_fini(&exchange.response_headers);
    arena_fini(&exchange.arena);
    free(text);
    return 0;
}
