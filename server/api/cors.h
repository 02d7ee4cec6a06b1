/*
 * Which pages may use the server. Tokens travel in headers and messages, never in cookies, so the
 * address for clients is open to every origin unless the settings list some. The admin address has
 * no login, so it is open to its own pages only, and under no name that a stranger could point at
 * it.
 */
#pragma once

#include "base/settings.h"
#include "net/http.h"

/* For the address for clients. Adds the CORS headers to the response if the request may go on. */
MUST_CHECK bool cors_admit(const struct settings *settings, struct http_exchange *exchange,
                           struct error *err);

/* False for a request from another site's page, unless the settings name that site. */
bool cors_trusts_origin(const struct settings *settings, const struct http_exchange *exchange);

void cors_answer_preflight(struct http_exchange *exchange);

/* For the admin address. */
MUST_CHECK bool cors_check_own_origin(const struct http_exchange *exchange, struct error *err);
MUST_CHECK bool cors_check_admin_host(const struct settings *settings,
                                      const struct http_exchange *exchange, struct error *err);
