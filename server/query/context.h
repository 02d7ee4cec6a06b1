/*
 * The settings through which SQL sees a client's HTTP request, under PostgREST's names:
 * request.method, request.path, request.headers, request.cookies, and request.jwt.claim.NAME for
 * each claim. A live query sees the request that opened its socket.
 */
#pragma once

#include "query/policy/inputs.h"

struct request_context {
    const char *method, *path;
    const char *headers, *cookies; /* JSON objects */
};

/*
 * Adds a member to the open JSON object in `out` for each setting that `inputs` can read, narrowed
 * as inputs.h describes. `claims` is a JSON object. `request` may be NULL.
 */
void context_put_settings(struct buf *out, const struct inputs *inputs,
                          const struct request_context *request, const char *claims);
