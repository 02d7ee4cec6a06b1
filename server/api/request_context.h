/* An HTTP request as SQL sees it. */
#pragma once

#include "db/identity.h"
#include "net/request.h"

/* Gives a reference. `path` stands in for the request's own. */
NEVER_NULL struct request_context *request_context_new(const struct http_request *request,
                                                       const char *path);
