/* /rest/v1: PostgREST's reads and writes, run as the caller. */
#pragma once

#include "db/identity.h"
#include "net/http.h"
#include "realtime/hub.h"

struct rest {
    const struct settings *settings;
    struct db_pool *pool;
    struct hub *hub;
};

/* `table` is the path after /rest/v1/. Takes a reference to `identity`, and always responds. */
void rest_handle(const struct rest *rest, struct http_exchange *exchange, const char *table,
                 struct identity *identity);

/* Responds with PostgREST's status and error body. */
void rest_refuse(struct http_exchange *exchange, const struct error *err);
