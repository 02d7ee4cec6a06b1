/*
 * Signed tokens in compact form (RFC 7515, 7519 and 8725), with no I/O.
 *
 * Claims are parsed only after the signature holds, and only to be checked: PostgreSQL gets the
 * text that was signed. A repeated name is refused, so that both read the same thing in it.
 */
#pragma once

#include "api/auth/jwks.h"
#include "base/settings.h"

#include <jansson.h>

struct jwt_claims {
    struct buf text;
    int role_index;    /* in the settings' client_roles */
    double expires_at; /* INFINITY without `exp` */
};

enum jwt_verdict {
    JWT_VALID,
    JWT_REFUSED,
    JWT_KEY_UNKNOWN, /* refused, but a newer key set might verify it */
};

/*
 * `now` is Unix time. A valid token fills `claims`, whose text the caller releases; others `err`.
 */
MUST_CHECK enum jwt_verdict jwt_check(const char *token, const struct settings *settings,
                                      const struct jwks *jwks, double now,
                                      struct jwt_claims *claims, struct error *err);

/* NULL unless `text` is an object that a token may hold. Its numbers are approximate. */
json_t *jwt_parse_claims(const char *text, size_t len);

/* Appends a token signed with HS256. */
void jwt_sign(struct buf *token, const char *claims, const char *secret);
