/*
 * Serves /metrics, /healthz and /readyz for a feed. A feed blocks, most of all when something is
 * wrong, so it runs as a job on a worker while this thread runs the event loop. A second worker
 * measures its lag, on a connection of its own.
 */
#pragma once

#include "feed/feed.h"

/*
 * feed_run(), with `address` served meanwhile. That is never ROWCAST_ADMIN_LISTEN: a feed often
 * shares its settings with `serve`, which could not start once the feed had the port.
 */
MUST_CHECK bool monitor_run_feed(const struct settings *settings, const char *address,
                                 const struct feed_request *request, struct error *err);
