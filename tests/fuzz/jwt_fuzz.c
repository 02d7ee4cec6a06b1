/* The input is tried as a token, and as the claims of a token that is properly signed. */
#include "api/auth/jwt.h"
#include "fuzz.h"

#include <assert.h>

static const char secret[] = "0123456789abcdef0123456789abcdef";

static void check(const char *token, const char *signed_claims)
{
    static const char *roles[] = {"member", "staff"};
    static struct claim_step role = {.name = "app.role"};
    static const struct settings settings = {.jwt_secret = secret,
                                             .role_claim = {"app.role", &role, 1},
                                             .client_roles = {roles, COUNT_OF(roles)}};
    struct jwt_claims claims;
    struct error err;
    if (jwt_check(token, &settings, NULL, 1000, &claims, &err) != JWT_VALID)
        return;
    assert(!signed_claims || strcmp(claims.text.data, signed_claims) == 0);
    assert(claims.expires_at > 1000 && claims.role_index >= ROLE_NONE &&
           claims.role_index < (int)COUNT_OF(roles));
    buf_fini(&claims.text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = mem_strndup((const char *)data, size);
    check(text, NULL);
    struct buf token = {0};
    jwt_sign(&token, text, secret);
    check(token.data, text);
    buf_fini(&token);
    free(text);
    return 0;
}
