/*
 * An exchange is one HTTP request and its response.
 *
 * A handler gets the exchange once the whole request has arrived, and owns it until it responds,
 * which it must do exactly once, at any time. The exchange stays valid until then even if the
 * client has left or the server has been freed; the response is then dropped.
 */
#pragma once

#include "net/request.h"

#include <stdio.h>

struct http_exchange;

const struct http_request *http_request(const struct http_exchange *exchange);

/* The memory that its head and body take. */
size_t http_request_bytes(const struct http_exchange *exchange);

/* The value of the first argument called `name`. NULL when absent. */
const char *http_argument(const struct http_exchange *exchange, const char *name);

/* `name` is in lower case. Repeated headers come joined. NULL when absent or empty. */
const char *http_header(const struct http_exchange *exchange, const char *name);

/* Whether the client has closed its connection, or its sending half, so that no answer is due. */
bool http_is_abandoned(const struct http_exchange *exchange);

/*
 * Has `on_abandoned` called in the turn of the loop in which that happens, or when the server is
 * freed. It is not called for an exchange that is abandoned already. The handler must still
 * respond, and may do so in the callback. A later call replaces the callback; NULL removes it.
 */
void http_on_abandoned(struct http_exchange *exchange, void (*on_abandoned)(void *context),
                       void *context);

void http_add_header(struct http_exchange *exchange, const char *name, const char *value);

/* Ends the exchange. It copies `body`, gzips it if that pays, and leaves it out for HEAD. */
void http_respond(struct http_exchange *exchange, int status, const char *content_type,
                  const char *body, size_t len);

/* Responds with the next `len` bytes of `file`, read as the client takes them, and closes it. */
void http_respond_file(struct http_exchange *exchange, const char *content_type, FILE *file,
                       size_t len);

/* Responds with `err` in PostgREST's shape, and counts it. A NULL `code` means Rowcast's own. */
void http_refuse(struct http_exchange *exchange, int status, const char *code,
                 const struct error *err);

/* An address, and what is served there. */
struct http_site {
    const char *address;
    const char *setting; /* names the address in errors */
    bool admin;          /* for operators: it has no TLS, and is served when the server is full */
    /*
     * Sees every request before its body is read, even one that is refused as malformed, and may
     * add headers to the response. If it fails, the request gets 403.
     */
    bool (*admit)(const struct settings *settings, struct http_exchange *exchange,
                  struct error *err);
    void (*handle)(void *context, struct http_exchange *exchange);
    void *context;
};
