/*
 * Signed tokens in compact form (RFC 7515, 7519 and 8725), with no I/O.
 *
 * Before the signature holds, the claims only choose the key set: the one that belongs to `iss`.
 * They are parsed to be checked, and PostgreSQL gets the text that was signed. A repeated name is
 * refused, so that both read the same thing in it.
 */
#pragma once

#include "api/auth/claims.h"
#include "api/auth/jwks.h"

#include <jansson.h>

struct jwt_claims {
    struct buf text;
    int role_index;           /* in the settings' client_roles, or ROLE_NONE */
    double expires_at;        /* INFINITY without `exp` */
    uint64_t subject;         /* see struct identity */
    int key_set;              /* in ROWCAST_JWKS */
    uint64_t key_fingerprint; /* 0 if the secret signed it */
};

enum jwt_verdict {
    JWT_VALID,
    JWT_REFUSED,
    JWT_KEY_UNKNOWN, /* refused, but a newer version of its `key_set` might verify it */
};

/*
 * `key_sets` has one for each entry of ROWCAST_JWKS, or is NULL to go by the secret alone.
 * `now` is Unix time. A valid token fills `claims`, whose text the caller releases; others `err`.
 */
MUST_CHECK enum jwt_verdict jwt_check(const char *token, const struct settings *settings,
                                      const struct jwks *key_sets, double now,
                                      struct jwt_claims *claims, struct error *err);

/* NULL unless `text` is an object that a token may hold. Its numbers are approximate. */
json_t *jwt_parse_claims(const char *text, size_t len);

/* Appends a token signed with HS256. */
void jwt_sign(struct buf *token, const char *claims, const char *secret);
