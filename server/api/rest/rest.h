/*
 * /rest/v1: PostgREST's reads and writes, run as the caller. caller.c finds who that is, request.c
 * reads the headers, queue.c waits for a connection, rest.c runs the transaction, and response.c or
 * error.c answers. context.c shows the request to the SQL, and lets it shape the response.
 */
#pragma once

#include "api/auth/auth.h"
#include "api/rest/queue.h"
#include "base/worker.h"
#include "net/http.h"
#include "realtime/engine.h"

struct rest {
    const struct settings *settings;
    struct auth *auth;
    struct db_pool *pool;
    struct engine *engine;
    struct request_queue queue;
    struct worker compiler;          /* of requests with large bodies */
    struct waiting_request *waiting; /* for signing keys */
    size_t held_bytes;               /* by those, and by the large requests not yet answered */
};

/* The caller sets the first four members. */
void rest_start(struct rest *rest, struct ev_loop *loop);

/* After the HTTP server has abandoned the requests. Freeing the pool ends those that still run. */
void rest_stop(struct rest *rest);

/* `table` is the part of the request's path after /rest/v1/. Always responds. */
void rest_handle(struct rest *rest, struct http_exchange *exchange, const char *table);
