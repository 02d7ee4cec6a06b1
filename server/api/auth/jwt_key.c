#include "api/auth/jwt_key.h"

#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/rsa.h>

static const struct jwt_algorithm algorithms[] = {
    {"HS256", KEY_HMAC, EVP_sha256, false}, {"HS384", KEY_HMAC, EVP_sha384, false},
    {"HS512", KEY_HMAC, EVP_sha512, false}, {"RS256", KEY_RSA, EVP_sha256, false},
    {"RS384", KEY_RSA, EVP_sha384, false},  {"RS512", KEY_RSA, EVP_sha512, false},
    {"PS256", KEY_RSA, EVP_sha256, true},   {"PS384", KEY_RSA, EVP_sha384, true},
    {"PS512", KEY_RSA, EVP_sha512, true},   {"ES256", KEY_P256, EVP_sha256, false},
    {"ES384", KEY_P384, EVP_sha384, false}, {"ES512", KEY_P521, EVP_sha512, false},
    {"EdDSA", KEY_ED25519, NULL, false},    {"Ed25519", KEY_ED25519, NULL, false},
};

const struct jwt_algorithm *jwt_algorithm_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        if (strcmp(algorithms[i].name, name) == 0)
            return &algorithms[i];
    return NULL;
}

size_t key_family_curve_bytes(enum key_family family)
{
    static const size_t bytes[] = {
        [KEY_P256] = 32, [KEY_P384] = 48, [KEY_P521] = 66, [KEY_ED25519] = 32};
    return bytes[family];
}

static bool jwt_key_allows(const struct jwt_key *key, const struct jwt_algorithm *algorithm)
{
    return key->family == algorithm->family && (!key->algorithm || key->algorithm == algorithm);
}

void jwt_key_sign(const struct jwt_key *key, const struct jwt_algorithm *algorithm,
                  const char *text, size_t len, struct buf *signature)
{
    unsigned char mac[EVP_MAX_MD_SIZE];
    unsigned mac_len;
    if (!HMAC(algorithm->digest(), key->secret.data, (int)key->secret.len,
              (const unsigned char *)text, len, mac, &mac_len))
        abort();
    buf_add(signature, mac, mac_len);
}

static bool verify_hmac(const struct jwt_key *key, const struct jwt_algorithm *algorithm,
                        const char *text, size_t len, const struct buf *signature)
{
    struct buf expected = {0};
    jwt_key_sign(key, algorithm, text, len, &expected);
    bool equal = expected.len == signature->len &&
                 CRYPTO_memcmp(expected.data, signature->data, expected.len) == 0;
    buf_fini(&expected);
    return equal;
}

static bool use_pss(EVP_PKEY_CTX *options)
{
    return EVP_PKEY_CTX_set_rsa_padding(options, RSA_PKCS1_PSS_PADDING) > 0 &&
           EVP_PKEY_CTX_set_rsa_pss_saltlen(options, RSA_PSS_SALTLEN_DIGEST) > 0;
}

static bool verify_public(const struct jwt_key *key, const struct jwt_algorithm *algorithm,
                          const char *text, size_t len, const void *signature, size_t signature_len)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    EVP_PKEY_CTX *options;
    const EVP_MD *digest = algorithm->digest ? algorithm->digest() : NULL;
    bool valid =
        context && EVP_DigestVerifyInit(context, &options, digest, NULL, key->public_key) == 1 &&
        (!algorithm->pss || use_pss(options)) &&
        EVP_DigestVerify(context, signature, signature_len, (const unsigned char *)text, len) == 1;
    EVP_MD_CTX_free(context);
    /* An error left on this thread's queue would fail the next TLS read of some other socket. */
    ERR_clear_error();
    return valid;
}

/* JOSE writes R and S side by side at a fixed width; OpenSSL wants DER. */
static bool verify_ecdsa(const struct jwt_key *key, const struct jwt_algorithm *algorithm,
                         const char *text, size_t len, const struct buf *signature)
{
    size_t half = key_family_curve_bytes(key->family);
    if (signature->len != 2 * half)
        return false;
    const unsigned char *bytes = (const unsigned char *)signature->data;
    ECDSA_SIG *pair = ECDSA_SIG_new();
    if (!pair || !ECDSA_SIG_set0(pair, BN_bin2bn(bytes, (int)half, NULL),
                                 BN_bin2bn(bytes + half, (int)half, NULL)))
        abort();
    unsigned char *der = NULL;
    int der_len = i2d_ECDSA_SIG(pair, &der);
    bool valid = der_len > 0 && verify_public(key, algorithm, text, len, der, (size_t)der_len);
    OPENSSL_free(der);
    ECDSA_SIG_free(pair);
    return valid;
}

bool jwt_key_verify(const struct jwt_key *key, const struct jwt_algorithm *algorithm,
                    const char *text, size_t len, const struct buf *signature)
{
    if (!jwt_key_allows(key, algorithm))
        return false;
    if (key->family == KEY_HMAC)
        return verify_hmac(key, algorithm, text, len, signature);
    if (key->family == KEY_RSA || key->family == KEY_ED25519)
        return verify_public(key, algorithm, text, len, buf_str(signature), signature->len);
    return verify_ecdsa(key, algorithm, text, len, signature);
}

void jwt_key_fini(struct jwt_key *key)
{
    free(key->id);
    EVP_PKEY_free(key->public_key);
    buf_fini(&key->secret);
}
