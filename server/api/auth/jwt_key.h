/*
 * Signing keys and the algorithms of RFC 7518 and RFC 8037. A key's family decides what it can
 * verify, never the token: so a public key cannot be passed off as an HMAC secret.
 */
#pragma once

#include "base/buf.h"

#include <openssl/evp.h>
#include <stdbool.h>

enum key_family { KEY_HMAC, KEY_RSA, KEY_P256, KEY_P384, KEY_P521, KEY_ED25519 };

struct jwt_algorithm {
    const char *name;
    enum key_family family;
    const EVP_MD *(*digest)(void); /* NULL for EdDSA */
    bool pss;
};

struct jwt_key {
    enum key_family family;
    char *id;                              /* NULL without `kid` */
    const struct jwt_algorithm *algorithm; /* NULL for any of its family */
    uint64_t fingerprint;                  /* never 0; the same whenever its key set is read */
    EVP_PKEY *public_key;
    struct buf secret;
};

/* NULL for `none` and anything else that is not supported. */
const struct jwt_algorithm *jwt_algorithm_find(const char *name);

/* The width of one coordinate or signature half on the family's curve. */
size_t key_family_curve_bytes(enum key_family family);

MUST_CHECK bool jwt_key_verify(const struct jwt_key *key, const struct jwt_algorithm *algorithm,
                               const char *text, size_t len, const struct buf *signature);

/* Appends the HMAC of `text` under a key of family KEY_HMAC. */
void jwt_key_sign(const struct jwt_key *key, const struct jwt_algorithm *algorithm,
                  const char *text, size_t len, struct buf *signature);

void jwt_key_fini(struct jwt_key *key);
