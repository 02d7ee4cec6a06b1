/*
 * What only operators may see: /metrics, /status and the inspector at /. The inspector reads rows
 * through /live/v1 on the same address, with a token, as any client does.
 */
#pragma once

#include "net/http.h"
#include "realtime/engine.h"

struct admin;

struct admin *admin_new(struct ev_loop *loop, const struct engine *engine);
void admin_free(struct admin *admin); /* accepts NULL */

/* Responds before it returns, with 404 to a path that it does not know. */
void admin_handle(struct admin *admin, struct http_exchange *exchange, bool ready);
