/*
 * /healthz, /readyz and /metrics, for any command that runs for long. One that serves nothing else
 * needs only a handler that calls monitoring_respond(), and:
 *
 *   struct http_server *server = http_server_new(loop, settings, err);
 *   struct http_site site = monitoring_site(settings, on_request, context);
 *   if (!server || !http_server_listen(server, &site, err)) …
 */
#pragma once

#include "net/server.h"

/* ROWCAST_ADMIN_LISTEN, with its checks of Host and Origin. */
struct http_site monitoring_site(const struct settings *settings,
                                 void (*handle)(void *context, struct http_exchange *exchange),
                                 void *context);

/* Whether the path is /healthz or /readyz. */
bool monitoring_is_probe(const struct http_request *request);

/*
 * Answers those three paths, and any other with 404. `own_metrics` is Prometheus text that goes
 * before what base/metrics.h holds.
 */
void monitoring_respond(struct http_exchange *exchange, bool ready, const char *own_metrics);

/* Answers with a page for operators, unless the method would write. */
void monitoring_respond_page(struct http_exchange *exchange, const char *content_type,
                             const char *text);
