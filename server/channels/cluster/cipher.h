/*
 * Encryption between two instances. Any login to the database can listen and notify, so what
 * crosses there must be neither readable nor forgeable.
 *
 * Each process makes an X25519 key pair, and only the public half leaves it (directory.h). Two
 * instances derive a ChaCha20-Poly1305 key for each direction, so there is no secret to set or
 * store.
 */
#pragma once

#include "base/mem.h"

#include <openssl/types.h>
#include <stdbool.h>
#include <stdint.h>

enum { PUBLIC_KEY_BYTES = 32, CIPHER_TAG_BYTES = 16 };

struct public_key {
    char bytes[PUBLIC_KEY_BYTES];
};

struct key_pair {
    EVP_PKEY *secret;
    struct public_key public_key;
};

/* One direction. */
struct cipher {
    EVP_CIPHER_CTX *context;
};

void key_pair_init(struct key_pair *pair);
void key_pair_fini(struct key_pair *pair);

/* An instance goes by the start of its key, so a restarted one is a new instance. */
uint64_t public_key_instance(const struct public_key *key);

/* Fails if `theirs` is no usable key. */
MUST_CHECK bool ciphers_init(struct cipher *sending, struct cipher *receiving,
                             const struct key_pair *ours, const struct public_key *theirs);
void cipher_fini(struct cipher *cipher);

/* Both work in place, on `len` bytes that a tag follows. Never seal twice with one `serial`. */
void cipher_seal(struct cipher *cipher, uint64_t serial, char *data, size_t len);
MUST_CHECK bool cipher_open(struct cipher *cipher, uint64_t serial, char *data, size_t len);
