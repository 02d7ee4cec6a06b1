#include "api/auth/jwt.h"

#include "base/base64url.h"

#include <math.h>

enum {
    MAX_HEADER_BYTES = 16384,
    /* A provider whose clock runs a little ahead issues tokens that are not valid yet. */
    NOT_BEFORE_LEEWAY_S = 5,
    PARSE_FLAGS = JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL,
};

struct jwt {
    const char *text;
    size_t signed_len;
    json_t *header;
    const struct jwt_algorithm *algorithm;
    const char *key_id;
    struct buf payload, signature;
};

static bool refuse(struct error *err, const char *hint, const char *message)
{
    return error_set(err, ERR_INVALID_TOKEN, hint, "%s", message);
}

static json_t *decode_header(const char *text, size_t len)
{
    struct buf json = {0};
    json_t *header = len <= MAX_HEADER_BYTES && base64url_decode(&json, text, len)
                         ? json_loadb(json.data, json.len, PARSE_FLAGS, NULL)
                         : NULL;
    buf_fini(&json);
    return header;
}

static bool split(struct jwt *jwt, struct error *err)
{
    const char *first_dot = strchr(jwt->text, '.');
    const char *last_dot = first_dot ? strchr(first_dot + 1, '.') : NULL;
    if (last_dot) {
        jwt->signed_len = (size_t)(last_dot - jwt->text);
        jwt->header = decode_header(jwt->text, (size_t)(first_dot - jwt->text));
    }
    if (last_dot && json_is_object(jwt->header) &&
        base64url_decode(&jwt->payload, first_dot + 1, (size_t)(last_dot - first_dot - 1)) &&
        base64url_decode(&jwt->signature, last_dot + 1, strlen(last_dot + 1)))
        return true;
    return refuse(err, "send header.payload.signature in base64url, with nothing around it",
                  "the token is not a signed JWT");
}

static bool read_header(struct jwt *jwt, struct error *err)
{
    const char *name = json_string_value(json_object_get(jwt->header, "alg"));
    jwt->algorithm = name ? jwt_algorithm_find(name) : NULL;
    if (!jwt->algorithm)
        return refuse(err, "sign with HS, RS, PS or ES at 256, 384 or 512 bits, or with EdDSA",
                      "the token's algorithm is not accepted");
    if (json_object_get(jwt->header, "crit"))
        return refuse(err, "issue it without `crit`", "the token needs an unsupported extension");
    const json_t *key_id = json_object_get(jwt->header, "kid");
    jwt->key_id = json_string_value(key_id);
    return jwt->key_id || !key_id || json_is_null(key_id) ||
           refuse(err, "issue it with a string there", "the token's `kid` is not a string");
}

static bool is_signed_by(const struct jwt *jwt, const struct jwt_key *key)
{
    return jwt_key_verify(key, jwt->algorithm, jwt->text, jwt->signed_len, &jwt->signature);
}

/* Borrows the secret: not for jwt_key_fini(). */
static struct jwt_key key_of_secret(const char *secret)
{
    return (struct jwt_key){.family = KEY_HMAC, .secret = {(char *)secret, strlen(secret), 0}};
}

static enum jwt_verdict verify(const struct jwt *jwt, const char *secret, const struct jwks *jwks,
                               struct error *err)
{
    bool key_known = jwt->algorithm->family == KEY_HMAC;
    if (secret) {
        struct jwt_key key = key_of_secret(secret);
        if (is_signed_by(jwt, &key))
            return JWT_VALID;
    }
    VEC_EACH (key, &jwks->keys) {
        bool both_named = key->id && jwt->key_id;
        if (both_named && strcmp(key->id, jwt->key_id) != 0)
            continue;
        if (is_signed_by(jwt, key))
            return JWT_VALID;
        key_known |= both_named;
    }
    error_fill(err, ERR_INVALID_TOKEN,
               "sign it with the server's ROWCAST_JWT_SECRET, or a key in its ROWCAST_JWKS",
               "the token's %s signature matches no key", jwt->algorithm->name);
    return key_known ? JWT_REFUSED : JWT_KEY_UNKNOWN;
}

static char *skip_string(char *at)
{
    for (at++; *at && *at != '"'; at++)
        at += at[0] == '\\' && at[1];
    return at + (*at != '\0');
}

/* jansson refuses numbers beyond a double's range, which PostgreSQL takes. */
static void shrink_huge_numbers(char *at)
{
    static const char huge[] = {'1', 'e', '3', '0', '8'};
    while (*at) {
        size_t len = *at >= '1' && *at <= '9' ? strspn(at, "0123456789.eE+-") : 0;
        char *end = at;
        if (len && isinf(strtod(at, &end)) && end == at + len) {
            memset(at, ' ', len);
            memcpy(at, huge, sizeof huge);
        }
        at = *at == '"' ? skip_string(at) : at + (len ? len : 1);
    }
}

json_t *jwt_parse_claims(const char *text, size_t len)
{
    json_error_t syntax;
    json_t *claims = json_loadb(text, len, PARSE_FLAGS, &syntax);
    if (!claims && json_error_code(&syntax) == json_error_numeric_overflow) {
        struct buf copy = {0};
        buf_add(&copy, text, len);
        shrink_huge_numbers(copy.data);
        claims = json_loadb(copy.data, len, PARSE_FLAGS, NULL);
        buf_fini(&copy);
    }
    if (json_is_object(claims) && !memchr(text, '\0', len))
        return claims;
    json_decref(claims);
    return NULL;
}

static bool check_times(const json_t *claims, double now, double *expires_at, struct error *err)
{
    const json_t *expiry = json_object_get(claims, "exp");
    const json_t *not_before = json_object_get(claims, "nbf");
    if ((expiry && !json_is_number(expiry)) || (not_before && !json_is_number(not_before)))
        return refuse(err, "give seconds since 1970", "the token's `exp` or `nbf` is not a number");
    *expires_at = expiry ? json_number_value(expiry) : INFINITY;
    if (now >= *expires_at)
        return error_set(err, ERR_TOKEN_EXPIRED, "get a fresh token", "the token has expired");
    return !not_before || json_number_value(not_before) <= now + NOT_BEFORE_LEEWAY_S ||
           refuse(err, "check its `nbf` and both clocks", "the token is not valid yet");
}

static bool is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

static bool is_or_holds_text(const json_t *value, const char *text)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (is_text(json_array_get(value, i), text))
            return true;
    return is_text(value, text);
}

static bool check_parties(const json_t *claims, const struct settings *settings, struct error *err)
{
    if (settings->jwt_issuer && !is_text(json_object_get(claims, "iss"), settings->jwt_issuer))
        return refuse(err, "its `iss` must equal ROWCAST_JWT_ISSUER",
                      "the token is from another issuer");
    if (settings->jwt_audience &&
        !is_or_holds_text(json_object_get(claims, "aud"), settings->jwt_audience))
        return refuse(err, "its `aud` must be or contain ROWCAST_JWT_AUDIENCE",
                      "the token is meant for another audience");
    return true;
}

/* A name with dots in it, such as a URL, wins over the path that they would spell. */
static const json_t *find_claim(const json_t *object, const char *path)
{
    const json_t *whole = json_object_get(object, path);
    for (const char *dot = path; !whole && (dot = strchr(dot, '.')); dot++) {
        const json_t *inner = json_object_getn(object, path, (size_t)(dot - path));
        if (inner) {
            object = inner;
            path = dot + 1;
            whole = json_object_get(object, path);
        }
    }
    return whole;
}

static bool choose_role(const json_t *claims, const struct settings *settings, int *role_index,
                        struct error *err)
{
    const json_t *role = find_claim(claims, settings->role_claim);
    for (*role_index = 0; (size_t)*role_index < settings->client_roles.count; ++*role_index)
        if (!role || is_text(role, settings->client_roles.items[*role_index]))
            return true;
    if (!json_is_string(role))
        return error_set(err, ERR_ROLE_NOT_ALLOWED, "it must name one database role",
                         "the token's `%s` claim is not a string", settings->role_claim);
    return error_set(err, ERR_ROLE_NOT_ALLOWED, "the operator lists roles in ROWCAST_ROLES",
                     "clients may not use the role \"%s\"", json_string_value(role));
}

static bool check_claims(const struct buf *payload, const struct settings *settings, double now,
                         struct jwt_claims *checked, struct error *err)
{
    json_t *claims = jwt_parse_claims(payload->data, payload->len);
    if (!claims)
        return refuse(err, "no name may occur twice, and no text may hold U+0000",
                      "the token's claims are not a JSON object that can be used");
    bool ok = check_parties(claims, settings, err) &&
              check_times(claims, now, &checked->expires_at, err) &&
              choose_role(claims, settings, &checked->role_index, err);
    json_decref(claims);
    return ok;
}

enum jwt_verdict jwt_check(const char *token, const struct settings *settings,
                           const struct jwks *jwks, double now, struct jwt_claims *claims,
                           struct error *err)
{
    struct jwt jwt = {.text = token};
    enum jwt_verdict verdict = split(&jwt, err) && read_header(&jwt, err)
                                   ? verify(&jwt, settings->jwt_secret, jwks, err)
                                   : JWT_REFUSED;
    if (verdict == JWT_VALID && !check_claims(&jwt.payload, settings, now, claims, err))
        verdict = JWT_REFUSED;
    if (verdict == JWT_VALID)
        claims->text = jwt.payload;
    else
        buf_fini(&jwt.payload);
    buf_fini(&jwt.signature);
    json_decref(jwt.header);
    return verdict;
}

void jwt_sign(struct buf *token, const char *claims, const char *secret)
{
    static const char header[] = "{\"alg\":\"HS256\",\"typ\":\"JWT\"}";
    size_t start = token->len;
    base64url_encode(token, header, strlen(header));
    buf_add_char(token, '.');
    base64url_encode(token, claims, strlen(claims));

    struct jwt_key key = key_of_secret(secret);
    struct buf signature = {0};
    jwt_key_sign(&key, jwt_algorithm_find("HS256"), token->data + start, token->len - start,
                 &signature);
    buf_add_char(token, '.');
    base64url_encode(token, signature.data, signature.len);
    buf_fini(&signature);
}
