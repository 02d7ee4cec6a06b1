/* An HTTP request as handlers see it, whole and free of libwebsockets. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct http_exchange;

/* Valid until http_respond(), even if the client has left. */
struct http_request {
    const char *method;
    const char *path; /* decoded */
    /* The query string, already split and decoded: each is "name=value". */
    const char *const *arguments;
    size_t argument_count;
    const char *body; /* NUL-terminated; "" when there is none */
    size_t body_len;
    bool admin; /* it came to the admin address */
};

const struct http_request *http_request(const struct http_exchange *exchange);

/* The memory that its head and body take. */
size_t http_request_bytes(const struct http_exchange *exchange);

/* The value of the first argument called `name`. NULL when absent. */
const char *http_argument(const struct http_exchange *exchange, const char *name);

/* `name` is in lower case, and in the list in exchange.c. NULL when absent. */
const char *http_header(const struct http_exchange *exchange, const char *name);

void http_add_header(struct http_exchange *exchange, const char *name, const char *value);

/*
 * Call exactly once per request, now or later; it ends the exchange. It copies `body`, adds
 * Content-Length and the CORS headers, and leaves the body out for HEAD.
 */
void http_respond(struct http_exchange *exchange, int status, const char *content_type,
                  const char *body, size_t len);

/* Responds with `err` in PostgREST's shape, and counts it. A NULL `code` means Rowcast's own. */
void http_refuse(struct http_exchange *exchange, int status, const char *code,
                 const struct error *err);
