/* An HTTP request as SQL sees it. */
#pragma once

#include "net/request.h"
#include "query/context.h"

/* One allocation, which the caller frees. `path` stands in for the request's own. */
NEVER_NULL struct request_context *request_context_new(const struct http_request *request,
                                                       const char *path);
