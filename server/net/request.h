/* An HTTP request as handlers see it: whole, checked and decoded. */
#pragma once

#include "net/client_address.h"

struct http_request {
    const char *method;
    const char *path; /* decoded, with no repeated slashes */
    /* The query string, already split and decoded: each is "name=value". */
    const char *const *arguments;
    size_t argument_count;
    const struct http_headers *headers;
    const char *body; /* NUL-terminated; "" when there is none */
    size_t body_len;

    bool is_http_1_0;
    bool wants_websocket; /* it asks to upgrade to one */
    bool admin;           /* it came to the admin address */
    struct client_address client;
};
