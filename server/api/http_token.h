/* Checks the token of an HTTP request: its bearer token, or else a Supabase client's key. */
#pragma once

#include "api/auth/auth.h"
#include "net/http.h"

/* As auth_check(). */
MUST_CHECK enum auth_outcome http_token_check(struct auth *auth,
                                              const struct http_exchange *exchange,
                                              struct auth_waiter *waiter, struct auth_grant *grant,
                                              struct error *err);
