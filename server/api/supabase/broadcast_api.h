/*
 * Supabase's HTTP endpoints for broadcast. A request waits for its token's key if need be, and then
 * for the policies' answer on each private room that it names. Its messages then go out in their
 * order.
 */
#pragma once

#include "api/services.h"
#include "net/http.h"

struct broadcast_api;

NEVER_NULL struct broadcast_api *broadcast_api_new(const struct services *services);

/* Refuses the requests that wait. */
void broadcast_api_free(struct broadcast_api *api);

/* False if the request is for another path. */
MUST_CHECK bool broadcast_api_handle(struct broadcast_api *api, struct http_exchange *exchange);
