/*
 * /rest/v1: PostgREST's reads and writes, run as the caller. caller.c finds who that is, request.c
 * reads the headers, queue.c waits for a connection, batch.c or transaction.c runs it, and
 * response.c or error.c answers. context.c shows the request to the SQL, and lets it shape the
 * response.
 */
#pragma once

#include "api/auth/auth.h"
#include "api/rest/queue.h"
#include "base/worker.h"
#include "net/http.h"
#include "query/column_guard.h"
#include "realtime/engine.h"

/* How the latest request with some SQL and role went. */
struct known_shape {
    uint64_t shape;
    int64_t cost_us;      /* of a plain read; 0 if it is not known */
    bool shapes_response; /* a write that set response.status or response.headers */
};

enum { KNOWN_SHAPES = 4096 };

struct rest {
    const struct settings *settings;
    struct auth *auth;
    struct db_pool *pool;
    struct engine *engine;
    struct request_queue queue;
    struct worker compiler;          /* of requests with large bodies */
    struct waiting_request *waiting; /* for signing keys */
    size_t held_bytes;               /* by those, and by the large requests not yet answered */
    struct known_shape shapes[KNOWN_SHAPES];
    struct guard_cache guards;
};

/* The caller sets the first four members. */
void rest_start(struct rest *rest, struct ev_loop *loop);

/* After the HTTP server has abandoned the requests. Freeing the pool ends those that still run. */
void rest_stop(struct rest *rest);

/* `table` is the part of the request's path after /rest/v1/. Always responds. */
void rest_handle(struct rest *rest, struct http_exchange *exchange, const char *table);
