/* /rest/v1: PostgREST's reads and writes, run as the caller. */
#pragma once

#include "base/worker.h"
#include "db/identity.h"
#include "net/http.h"
#include "realtime/hub.h"

struct rest {
    const struct settings *settings;
    struct db_pool *pool;
    struct hub *hub;
    struct worker compiler; /* of requests with large bodies */
    size_t held_bytes;      /* by the large requests that have not been answered */
};

/* The caller sets the first three members. */
void rest_start(struct rest *rest, struct ev_loop *loop);

/* Refuses the requests that have not reached the pool. Freeing the pool ends the others. */
void rest_stop(struct rest *rest);

/* `table` is the path after /rest/v1/. Takes a reference to `identity`, and always responds. */
void rest_handle(struct rest *rest, struct http_exchange *exchange, const char *table,
                 struct identity *identity);

/* Responds with PostgREST's status and error body. */
void rest_refuse(struct http_exchange *exchange, const struct error *err);
