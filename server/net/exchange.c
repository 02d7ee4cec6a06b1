#include "net/exchange.h"

#include "base/metrics.h"
#include "base/quote.h"
#include "base/text.h"
#include "base/utf8.h"

#include <assert.h>

/* libwebsockets finds the headers that it knows by token only, and the others by name only. */
#define BY_NAME WSI_TOKEN_COUNT

enum { MAX_PREFER_HEADERS = 32 };

static const struct {
    const char *name; /* with the colon */
    enum lws_token_indexes token;
} kept_headers[] = {
    {"accept:", WSI_TOKEN_HTTP_ACCEPT},
    {"accept-profile:", BY_NAME},
    {"access-control-request-headers:", WSI_TOKEN_HTTP_AC_REQUEST_HEADERS},
    {"apikey:", BY_NAME},
    {"authorization:", WSI_TOKEN_HTTP_AUTHORIZATION},
    {"connection:", WSI_TOKEN_CONNECTION},
    {"content-length:", WSI_TOKEN_HTTP_CONTENT_LENGTH},
    {"content-profile:", BY_NAME},
    {"content-type:", WSI_TOKEN_HTTP_CONTENT_TYPE},
    {"expect:", WSI_TOKEN_HTTP_EXPECT},
    {"host:", WSI_TOKEN_HOST},
    {"origin:", WSI_TOKEN_ORIGIN},
    {"prefer:", BY_NAME},
    {"range:", WSI_TOKEN_HTTP_RANGE},
    {"range-unit:", BY_NAME},
    {"transfer-encoding:", WSI_TOKEN_HTTP_TRANSFER_ENCODING},
    {"upgrade:", WSI_TOKEN_UPGRADE},
    {"x-api-key:", BY_NAME},
};
_Static_assert(COUNT_OF(kept_headers) == KEPT_HEADER_COUNT, "one slot for each header");

static const struct {
    const char *name;
    enum lws_token_indexes token; /* under which the path is kept */
} methods[] = {
    {"GET", WSI_TOKEN_GET_URI},         {"POST", WSI_TOKEN_POST_URI},
    {"PATCH", WSI_TOKEN_PATCH_URI},     {"DELETE", WSI_TOKEN_DELETE_URI},
    {"OPTIONS", WSI_TOKEN_OPTIONS_URI}, {"HEAD", WSI_TOKEN_HEAD_URI},
    {"PUT", WSI_TOKEN_PUT_URI},
};

static const char *copy_token(struct http_exchange *exchange, enum lws_token_indexes token)
{
    struct lws *wsi = exchange->connection->wsi;
    int len = lws_hdr_total_length(wsi, token);
    if (len <= 0)
        return NULL;
    char *value = arena_alloc(&exchange->arena, (size_t)len + 2);
    return lws_hdr_copy(wsi, value, len + 2, token) < 0 ? NULL : value;
}

static const char *copy_named(struct http_exchange *exchange, const char *name)
{
    struct lws *wsi = exchange->connection->wsi;
    int name_len = (int)strlen(name);
    int len = lws_hdr_custom_length(wsi, name, name_len);
    if (len <= 0)
        return NULL;
    char *value = arena_alloc(&exchange->arena, (size_t)len + 1);
    return lws_hdr_custom_copy(wsi, value, len + 1, name, name_len) < 0 ? NULL : value;
}

/* libwebsockets splits at & and ; and decodes %XX and +, all as PostgREST does. */
static void copy_arguments(struct http_exchange *exchange)
{
    struct lws *wsi = exchange->connection->wsi;
    int room = lws_hdr_total_length(wsi, WSI_TOKEN_HTTP_URI_ARGS) + 2;
    char *next = arena_alloc(&exchange->arena, (size_t)room);
    const char **arguments = ARENA_NEW(&exchange->arena, const char *, WSI_TOKEN_COUNT);
    exchange->request.arguments = arguments;
    for (int i = 0; i < WSI_TOKEN_COUNT; i++) {
        int len = lws_hdr_copy_fragment(wsi, next, room, WSI_TOKEN_HTTP_URI_ARGS, i);
        if (len < 0)
            break;
        if (len == 0)
            continue;
        arguments[exchange->request.argument_count++] = next;
        exchange->has_nul_argument |= strlen(next) < (size_t)len;
        next += len + 1;
        room -= len + 1;
    }
    /* That is what it makes of the nothing after a final ? or &. */
    size_t *count = &exchange->request.argument_count;
    if (*count && strcmp(arguments[*count - 1], "/") == 0)
        (*count)--;
}

struct http_exchange *exchange_new(struct connection *connection)
{
    struct http_exchange *exchange = mem_alloc(sizeof *exchange);
    exchange->connection = connection;
    connection->exchange = exchange;
    exchange->request =
        (struct http_request){.method = "", .path = "", .body = "", .admin = connection->admin};
    for (size_t i = 0; i < COUNT_OF(methods) && !*exchange->request.method; i++) {
        const char *path = copy_token(exchange, methods[i].token);
        if (path) {
            exchange->request.method = methods[i].name;
            exchange->request.path = path;
        }
    }
    copy_arguments(exchange);
    exchange->version = copy_token(exchange, WSI_TOKEN_HTTP);
    for (size_t i = 0; i < KEPT_HEADER_COUNT; i++)
        exchange->headers[i] = kept_headers[i].token == BY_NAME
                                   ? copy_named(exchange, kept_headers[i].name)
                                   : copy_token(exchange, kept_headers[i].token);
    return exchange;
}

void exchange_free(struct http_exchange *exchange)
{
    if (exchange->connection)
        exchange->connection->exchange = NULL;
    buf_fini(&exchange->body);
    buf_fini(&exchange->response_headers);
    arena_fini(&exchange->arena);
    free(exchange);
}

const struct http_request *http_request(const struct http_exchange *exchange)
{
    return &exchange->request;
}

size_t http_request_bytes(const struct http_exchange *exchange)
{
    return exchange->arena.bytes + exchange->body.len;
}

static bool is_named(const char *text, const char *name, char separator)
{
    size_t len = strlen(name);
    return strncmp(text, name, len) == 0 && text[len] == separator;
}

const char *http_argument(const struct http_exchange *exchange, const char *name)
{
    for (size_t i = 0; i < exchange->request.argument_count; i++)
        if (is_named(exchange->request.arguments[i], name, '='))
            return exchange->request.arguments[i] + strlen(name) + 1;
    return NULL;
}

static size_t header_index(const char *name)
{
    size_t index = 0;
    while (index < KEPT_HEADER_COUNT && !is_named(kept_headers[index].name, name, ':'))
        index++;
    assert(index < KEPT_HEADER_COUNT);
    return index;
}

const char *http_header(const struct http_exchange *exchange, const char *name)
{
    return exchange->headers[header_index(name)];
}

static bool is_empty_token(struct lws *wsi, enum lws_token_indexes token)
{
    char nothing[1];
    return lws_hdr_copy_fragment(wsi, nothing, sizeof nothing, token, 0) == 0;
}

/* libwebsockets takes headers by name once it has a method, and lets one with no path pass. */
static bool may_have_headers_before_path(struct lws *wsi)
{
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (is_empty_token(wsi, methods[i].token))
            return true;
    return is_empty_token(wsi, WSI_TOKEN_CONNECT);
}

/*
 * libwebsockets finds only the first header of a name, so that name is spoilt in its buffer to
 * bring out the next. Where the search spoils other text instead, a value is just repeated. It ends
 * at the name that libwebsockets found, if not before, since all such lie after the path.
 *
 * A client can also spell the name across the eight bytes that precede each header there: two
 * 16-bit lengths and a 32-bit link, whose upper half is zero. That makes its first two letters a
 * link, or its last four lengths. Only the third is always text, and safe to change.
 */
bool exchange_join_preferences(struct http_exchange *exchange, char *path)
{
    static const char name[] = "prefer:";
    struct lws *wsi = exchange->connection->wsi;
    if (may_have_headers_before_path(wsi))
        return false;
    const char **joined = &exchange->headers[header_index("prefer")];
    char *stored = path;
    for (int count = 0; lws_hdr_custom_length(wsi, name, (int)strlen(name)) >= 0; count++) {
        if (count == MAX_PREFER_HEADERS)
            return false;
        const char *value = count ? copy_named(exchange, name) : NULL;
        if (value)
            *joined = arena_printf(&exchange->arena, "%s,%s", *joined ? *joined : "", value);
        while (!text_starts_with(stored, name))
            stored++;
        stored[2] = '-';
    }
    return true;
}

/* Control characters become spaces, so that no value can start another header. */
void http_add_header(struct http_exchange *exchange, const char *name, const char *value)
{
    struct buf *headers = &exchange->response_headers;
    buf_printf(headers, "%s: ", name);
    for (const unsigned char *c = (const unsigned char *)value; *c; c++)
        buf_add_char(headers, (char)(*c < ' ' || *c == 0x7F ? ' ' : *c));
    buf_add_str(headers, "\r\n");
}

static const char *reason_phrase(int status)
{
    static const struct {
        int status;
        const char *phrase;
    } phrases[] = {
        {200, "OK"},
        {201, "Created"},
        {204, "No Content"},
        {206, "Partial Content"},
        {300, "Multiple Choices"},
        {301, "Moved Permanently"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {406, "Not Acceptable"},
        {409, "Conflict"},
        {411, "Length Required"},
        {413, "Content Too Large"},
        {415, "Unsupported Media Type"},
        {416, "Range Not Satisfiable"},
        {426, "Upgrade Required"},
        {429, "Too Many Requests"},
        {500, "Internal Server Error"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
    };
    for (size_t i = 0; i < COUNT_OF(phrases); i++)
        if (phrases[i].status == status)
            return phrases[i].phrase;
    return "";
}

void exchange_encode_response(const struct http_exchange *exchange, struct outbox *outbox,
                              int status, const char *content_type, const char *body, size_t len)
{
    bool head_only = strcmp(exchange->request.method, "HEAD") == 0;
    struct buf head = {0};
    buf_printf(&head, "HTTP/1.1 %d %s\r\n%s", status, reason_phrase(status),
               buf_str(&exchange->response_headers));
    if (content_type)
        buf_printf(&head, "Content-Type: %s\r\nX-Content-Type-Options: nosniff\r\n", content_type);
    /* For HEAD, a handler need not produce the body whose length this would have to be. */
    if (status != HTTP_STATUS_NO_CONTENT && (len || !head_only))
        buf_printf(&head, "Content-Length: %zu\r\n", len);
    buf_add_str(&head, "\r\n");
    outbox_add(outbox, head.data, head.len);
    buf_fini(&head);
    if (status != HTTP_STATUS_NO_CONTENT && !head_only)
        outbox_add(outbox, body, len);
}

/* A message may quote a header, which can hold any bytes. */
static void add_member(struct buf *body, const char *name, const char *text)
{
    buf_printf(body, "%c\"%s\":", body->len ? ',' : '{', name);
    if (!*text)
        buf_add_str(body, "null");
    else
        quote_json_str(body, utf8_is_valid(text, strlen(text)) ? text : "a header is not UTF-8");
}

void http_refuse(struct http_exchange *exchange, int status, const char *code,
                 const struct error *err)
{
    struct buf body = {0};
    add_member(&body, "code", code ? code : error_kinds[err->code].name);
    add_member(&body, "details", err->detail);
    add_member(&body, "hint", err->hint);
    add_member(&body, "message", err->message);
    buf_add_char(&body, '}');
    metric_count_error(err->code);
    http_respond(exchange, status, "application/json; charset=utf-8", body.data, body.len);
    buf_fini(&body);
}
