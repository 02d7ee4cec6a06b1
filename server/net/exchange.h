/* Inside the transport: one request, copied out of libwebsockets, and its response as bytes. */
#pragma once

#include "net/chunked.h"
#include "net/connection.h"

enum { KEPT_HEADER_COUNT = 18 };

struct http_exchange {
    struct connection *connection; /* NULL once the client has left */
    struct http_request request;
    const char *version; /* NULL if libwebsockets stopped before the request line's end */
    bool has_nul_argument;
    const char *headers[KEPT_HEADER_COUNT];
    struct chunked *chunked; /* NULL if the body has a Content-Length */
    struct buf body;
    struct buf response_headers;
    const struct socket_protocol *protocol; /* of an upgrade that was allowed */
    struct arena arena;
};

/* Copies the head that libwebsockets has just parsed, and attaches it to `connection`. */
struct http_exchange *exchange_new(struct connection *connection);
void exchange_free(struct http_exchange *exchange);

/*
 * Adds the later Prefer headers to the first. `path` is libwebsockets' own, in its buffer of the
 * head, which this damages. False if there are too many, or the head is malformed.
 */
MUST_CHECK bool exchange_join_preferences(struct http_exchange *exchange, char *path);

void exchange_encode_response(const struct http_exchange *exchange, struct outbox *outbox,
                              int status, const char *content_type, const char *body, size_t len);
