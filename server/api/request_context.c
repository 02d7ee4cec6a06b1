#include "api/request_context.h"

#include "api/cors.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "base/utf8.h"
#include "net/headers.h"

#include <strings.h>

/* Browsers send what is not ASCII as Latin-1, and other clients as UTF-8. The caller frees it. */
static char *as_utf8(const char *text)
{
    if (utf8_is_valid(text, strlen(text)))
        return mem_strdup(text);

    struct buf out = {0};
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c >= 0x80)
            buf_add_char(&out, (char)(0xC0 | *c >> 6));
        buf_add_char(&out, (char)(*c >= 0x80 ? *c & 0xBF : *c));
    }
    return buf_take(&out);
}

/* What a browser adds by itself, whichever page asks. It never adds a bearer token. */
static bool is_browser_credential(struct http_field field)
{
    return strcmp(field.name, "cookie") == 0 ||
           (strcmp(field.name, "authorization") == 0 &&
            strncasecmp(field.value, "Bearer ", strlen("Bearer ")) != 0);
}

/* The key of a websocket's handshake is random, and would keep a user's tabs from sharing a view.
 */
static void add_headers(struct buf *out, const struct http_headers *headers, bool is_trusted)
{
    json_begin_object(out, NULL);
    for (struct http_field field = {0}; http_headers_next(headers, &field);) {
        if (strcmp(field.name, "sec-websocket-key") == 0 ||
            (!is_trusted && is_browser_credential(field)))
            continue;
        char *value = as_utf8(field.value);
        json_put_text(out, field.name, value);
        free(value);
    }
    json_end_object(out);
}

static void add_cookies(struct buf *out, const char *header)
{
    char *cookies = as_utf8(header ? header : "");
    json_begin_object(out, NULL);
    for (char *rest = cookies; rest;) {
        char *value = strsep(&rest, ";");
        char *name = text_trim(strsep(&value, "="));
        if (value)
            json_put_text(out, name, text_trim(value));
    }
    json_end_object(out);
    free(cookies);
}

struct request_context *request_context_new(const struct settings *settings,
                                            const struct http_exchange *exchange, const char *path)
{
    const struct http_request *request = http_request(exchange);
    bool is_trusted = cors_trusts_origin(settings, exchange);
    struct buf headers = {0}, cookies = {0};
    add_headers(&headers, request->headers, is_trusted);
    add_cookies(&cookies, is_trusted ? http_header(exchange, "cookie") : NULL);

    const char *texts[] = {request->method, path, headers.data, cookies.data};
    size_t size = sizeof(struct request_context);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        size += strlen(texts[i]) + 1;

    struct request_context *context = mem_alloc(size);
    context->refs = 1;
    const char **members[] = {&context->method, &context->path, &context->headers,
                              &context->cookies};
    char *next = (char *)(context + 1);
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        *members[i] = next;
        next = stpcpy(next, texts[i]) + 1;
    }
    buf_fini(&headers);
    buf_fini(&cookies);
    return context;
}
