/* What server.c and socket.c need of http.c, besides http.h. Private to this folder. */
#pragma once

#include "net/connection.h"
#include "net/http.h"
#include "net/response.h"
#include "net/stream.h"

/* What the connections to one site share. It outlives them. */
struct http_endpoint {
    struct http_site site;
    struct connection_set *connections;
    struct compressor *compressor;
    const struct ip_ranges *trusted_proxies;
};

/* Takes `stream`, and serves the requests that come on it. */
void http_connection_open(const struct http_endpoint *endpoint, struct stream *stream,
                          struct in6_addr peer);

/*
 * Hands the connection's stream to the caller, for another protocol; responding then only frees the
 * exchange. NULL if the client has left, or has sent bytes beyond the request.
 */
MUST_CHECK struct stream *http_take_stream(struct http_exchange *exchange);
