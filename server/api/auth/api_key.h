/*
 * Supabase clients send a project key, and send it again as the token while nobody is signed in.
 * A key is public, so it proves nothing: one that is a JWT is checked like any other token, and any
 * other key stands for no token at all.
 */
#pragma once

#include "base/error.h"

/* `bearer` and `api_key` may be NULL. `*token` is one of them, or NULL for an anonymous client. */
MUST_CHECK bool api_key_choose_token(const char *bearer, const char *api_key, const char **token,
                                     struct error *err);
