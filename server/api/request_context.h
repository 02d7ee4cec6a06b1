/*
 * An HTTP request as SQL sees it. Any site's page can open a socket or post a form with the user's
 * cookies and HTTP login, so those are left out unless the page's origin is trusted (cors.h).
 */
#pragma once

#include "base/settings.h"
#include "db/identity.h"
#include "net/http.h"

/* Gives a reference. `path` stands in for the request's own. */
NEVER_NULL struct request_context *request_context_new(const struct settings *settings,
                                                       const struct http_exchange *exchange,
                                                       const char *path);
