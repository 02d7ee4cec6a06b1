#include "channels/cluster/cipher.h"

#include "base/wire.h"

#include <endian.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <string.h>

enum { SECRET_BYTES = 32, NONCE_BYTES = 12 };

/* With valid arguments, these calls of OpenSSL fail only for lack of memory or randomness. */
static void require(bool succeeded)
{
    if (!succeeded)
        abort();
}

void key_pair_init(struct key_pair *pair)
{
    size_t len = PUBLIC_KEY_BYTES;
    pair->secret = EVP_PKEY_Q_keygen(NULL, NULL, "X25519");
    require(pair->secret && EVP_PKEY_get_raw_public_key(
                                pair->secret, (unsigned char *)pair->public_key.bytes, &len));
}

void key_pair_fini(struct key_pair *pair)
{
    EVP_PKEY_free(pair->secret);
}

uint64_t public_key_instance(const struct public_key *key)
{
    return wire_u64(key->bytes);
}

static bool agree(unsigned char secret[SECRET_BYTES], const struct key_pair *ours,
                  const struct public_key *theirs)
{
    EVP_PKEY *peer = EVP_PKEY_new_raw_public_key(
        EVP_PKEY_X25519, NULL, (const unsigned char *)theirs->bytes, PUBLIC_KEY_BYTES);
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new(ours->secret, NULL);
    size_t len = SECRET_BYTES;
    bool agreed = peer && context && EVP_PKEY_derive_init(context) == 1 &&
                  EVP_PKEY_derive_set_peer(context, peer) == 1 &&
                  EVP_PKEY_derive(context, secret, &len) == 1;

    EVP_PKEY_CTX_free(context);
    EVP_PKEY_free(peer);
    ERR_clear_error();
    return agreed;
}

static void cipher_init(struct cipher *cipher, const unsigned char secret[SECRET_BYTES],
                        const struct public_key *from, const struct public_key *to, bool seals)
{
    const struct public_key direction[] = {*from, *to};
    unsigned char key[SECRET_BYTES];
    require(HMAC(EVP_sha256(), secret, SECRET_BYTES, (const unsigned char *)direction,
                 sizeof direction, key, NULL));

    cipher->context = EVP_CIPHER_CTX_new();
    require(cipher->context &&
            EVP_CipherInit_ex(cipher->context, EVP_chacha20_poly1305(), NULL, key, NULL, seals));
    OPENSSL_cleanse(key, sizeof key);
}

bool ciphers_init(struct cipher *sending, struct cipher *receiving, const struct key_pair *ours,
                  const struct public_key *theirs)
{
    unsigned char secret[SECRET_BYTES];
    if (!agree(secret, ours, theirs))
        return false;
    cipher_init(sending, secret, &ours->public_key, theirs, true);
    cipher_init(receiving, secret, theirs, &ours->public_key, false);
    OPENSSL_cleanse(secret, sizeof secret);
    return true;
}

void cipher_fini(struct cipher *cipher)
{
    EVP_CIPHER_CTX_free(cipher->context);
}

static void transform(struct cipher *cipher, uint64_t serial, char *data, size_t len)
{
    unsigned char nonce[NONCE_BYTES] = {0};
    serial = htobe64(serial);
    memcpy(nonce, &serial, sizeof serial);

    int written;
    require(EVP_CipherInit_ex(cipher->context, NULL, NULL, NULL, nonce, -1) &&
            EVP_CipherUpdate(cipher->context, (unsigned char *)data, &written,
                             (const unsigned char *)data, (int)len));
}

void cipher_seal(struct cipher *cipher, uint64_t serial, char *data, size_t len)
{
    int written;
    transform(cipher, serial, data, len);
    require(
        EVP_CipherFinal_ex(cipher->context, (unsigned char *)data + len, &written) &&
        EVP_CIPHER_CTX_ctrl(cipher->context, EVP_CTRL_AEAD_GET_TAG, CIPHER_TAG_BYTES, data + len));
}

bool cipher_open(struct cipher *cipher, uint64_t serial, char *data, size_t len)
{
    int written;
    transform(cipher, serial, data, len);
    require(
        EVP_CIPHER_CTX_ctrl(cipher->context, EVP_CTRL_AEAD_SET_TAG, CIPHER_TAG_BYTES, data + len));
    return EVP_CipherFinal_ex(cipher->context, (unsigned char *)data + len, &written) == 1;
}
