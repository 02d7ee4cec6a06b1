/* A JSON Web Key Set (RFC 7517): reading one from text, a file or a URL. */
#pragma once

#include "api/auth/jwt_key.h"
#include "base/error.h"
#include "base/vec.h"

#include <stdatomic.h>

struct jwks {
    VEC(struct jwt_key) keys;
    bool withdrawn; /* of a set that was refused: it is well formed, and lists no usable key */
};

/*
 * Keys that are not for signatures, too weak or of an unknown type are left out, and a set with
 * none left is refused. Shared secrets count only if `is_private`.
 */
MUST_CHECK bool jwks_parse(struct jwks *jwks, const char *text, size_t len, bool is_private,
                           struct error *err);
void jwks_fini(struct jwks *jwks);

bool jwks_has_key(const struct jwks *jwks, uint64_t fingerprint);

bool jwks_location_is_url(const char *location);

/* Blocks for five seconds at most, and gives up sooner once `*cancelled` is set. */
MUST_CHECK bool jwks_load(struct jwks *jwks, const char *location, atomic_bool *cancelled,
                          struct error *err);
