#include "api/http_token.h"

#include "api/auth/api_key.h"

#include <strings.h>

static bool find_token(const struct http_exchange *exchange, const char **token, struct error *err)
{
    static const char scheme[] = "Bearer ";
    const char *bearer = http_header(exchange, "authorization");
    if (bearer) {
        if (strncasecmp(bearer, scheme, strlen(scheme)) != 0)
            return error_set(err, ERR_INVALID_TOKEN, "send Authorization: Bearer JWT",
                             "the Authorization header holds no bearer token");
        bearer += strlen(scheme);
        bearer += strspn(bearer, " ");
    }
    return api_key_choose_token(bearer, http_header(exchange, "apikey"), token, err);
}

enum auth_outcome http_token_check(struct auth *auth, const struct http_exchange *exchange,
                                   struct auth_waiter *waiter, struct auth_grant *grant,
                                   struct error *err)
{
    const char *token = NULL;
    return find_token(exchange, &token, err) ? auth_check(auth, token, waiter, grant, err)
                                             : AUTH_REFUSED;
}
