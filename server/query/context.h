/*
 * The settings through which SQL sees a client's HTTP request, under PostgREST's names:
 * request.method, request.path, request.headers, request.cookies, and request.jwt.claim.NAME for
 * each claim. A live query sees the request that opened its socket.
 */
#pragma once

#include "db/identity.h"
#include "query/policy/inputs.h"

/* Whether `inputs` can read anything that a request_context holds. */
bool context_reads_request(const struct inputs *inputs);

/*
 * Adds to a list of local settings those that `inputs` can read, with the headers and cookies
 * narrowed as inputs.h describes. `claims` is a JSON object. `request` may be NULL.
 */
void context_add_settings(struct buf *settings, const struct inputs *inputs,
                          const struct request_context *request, const char *claims);
