/* What is checked in a token. tests/e2e/tokens.test.js has the algorithms, from another signer. */
#include "api/auth/jwt.h"
#include "base/base64url.h"

#include <math.h>
#include <setjmp.h>

#include <cmocka.h>

enum { NOW = 1000, ACCEPTED = -1 };

static const char secret[] = "0123456789abcdef0123456789abcdef";

static struct settings usual_settings(void)
{
    static const char *roles[] = {"member", "staff", "anon"};
    return (struct settings){
        .jwt_secret = secret, .role_claim = "role", .client_roles = {roles, COUNT_OF(roles)}};
}

struct outcome {
    int code;
    int role_index;
    double expires_at;
};

static struct outcome check_token(const struct settings *settings, const char *token,
                                  const char *signed_claims)
{
    struct jwt_claims claims;
    struct error err;
    if (jwt_check(token, settings, &(struct jwks){0}, NOW, &claims, &err) != JWT_VALID)
        return (struct outcome){.code = (int)err.code};
    assert_string_equal(claims.text.data, signed_claims);
    buf_fini(&claims.text);
    return (struct outcome){ACCEPTED, claims.role_index, claims.expires_at};
}

static struct outcome check_claims(const struct settings *settings, const char *claims)
{
    struct buf token = {0};
    jwt_sign(&token, claims, secret);
    struct outcome outcome = check_token(settings, token.data, claims);
    buf_fini(&token);
    return outcome;
}

struct example {
    const char *json;
    int code;
};

static void expect_all(const struct settings *settings, const struct example *examples,
                       size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (check_claims(settings, examples[i].json).code != examples[i].code)
            fail_msg("wrong outcome for %s", examples[i].json);
}

static void test_claims_pass_as_they_were_signed(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{ \"n\" : 12.30,\n\"id\":9007199254740993 }", ACCEPTED},
        {"{\"big\":123456789012345678901234567890123456789012}", ACCEPTED},
        {"{\"a\":[1e999,-2.5E+400,0.1e999,1e-999],\"text\":\"\\\"1e999\"}", ACCEPTED},
        {"{\"role\":\"member\",\"role\":\"staff\"}", ERR_INVALID_TOKEN},
        {"{\"role\":\"member\",\"r\\u006fle\":\"staff\"}", ERR_INVALID_TOKEN},
        {"{\"n\":1e999,\"org\":{\"id\":1,\"id\":2}}", ERR_INVALID_TOKEN},
        {"{\"n\":1e999,\"m\":01e999}", ERR_INVALID_TOKEN},
        {"{\"role\":\"member\\u0000x\"}", ERR_INVALID_TOKEN},
        {"{\"sub\":\"\xFF\"}", ERR_INVALID_TOKEN},
        {"{} {}", ERR_INVALID_TOKEN},
        {"[]", ERR_INVALID_TOKEN},
        {"", ERR_INVALID_TOKEN},
    };
    struct settings settings = usual_settings();
    expect_all(&settings, examples, COUNT_OF(examples));
}

static void test_times(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{\"exp\":1000}", ERR_TOKEN_EXPIRED},
        {"{\"exp\":1000.5}", ACCEPTED},
        {"{\"exp\":-1e999}", ERR_TOKEN_EXPIRED},
        {"{\"exp\":1e999}", ACCEPTED},
        {"{\"exp\":\"2000\"}", ERR_INVALID_TOKEN},
        {"{\"exp\":null}", ERR_INVALID_TOKEN},
        {"{\"nbf\":1005}", ACCEPTED},
        {"{\"nbf\":1006}", ERR_INVALID_TOKEN},
        {"{\"nbf\":\"0\"}", ERR_INVALID_TOKEN},
    };
    struct settings settings = usual_settings();
    expect_all(&settings, examples, COUNT_OF(examples));
    assert_true(check_claims(&settings, "{\"exp\":4102444800}").expires_at == 4102444800.0);
    assert_true(isinf(check_claims(&settings, "{}").expires_at));
}

static void test_issuer_and_audience(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{\"iss\":\"me\",\"aud\":\"app\"}", ACCEPTED},
        {"{\"iss\":\"me\",\"aud\":[7,\"other\",\"app\"]}", ACCEPTED},
        {"{\"iss\":\"me\",\"aud\":\"App\"}", ERR_INVALID_TOKEN},
        {"{\"iss\":\"me\",\"aud\":[]}", ERR_INVALID_TOKEN},
        {"{\"iss\":\"me\"}", ERR_INVALID_TOKEN},
        {"{\"iss\":[\"me\"],\"aud\":\"app\"}", ERR_INVALID_TOKEN},
        {"{\"aud\":\"app\"}", ERR_INVALID_TOKEN},
    };
    struct settings settings = usual_settings();
    settings.jwt_issuer = "me";
    settings.jwt_audience = "app";
    expect_all(&settings, examples, COUNT_OF(examples));
}

static void test_roles(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"{\"role\":\"postgres\"}", ERR_ROLE_NOT_ALLOWED},
        {"{\"role\":\"Staff\"}", ERR_ROLE_NOT_ALLOWED},
        {"{\"role\":[\"staff\"]}", ERR_ROLE_NOT_ALLOWED},
        {"{\"role\":null}", ERR_ROLE_NOT_ALLOWED},
    };
    struct settings settings = usual_settings();
    expect_all(&settings, examples, COUNT_OF(examples));
    assert_int_equal(check_claims(&settings, "{}").code, ACCEPTED);
    assert_int_equal(check_claims(&settings, "{}").role_index, 0);
    assert_int_equal(check_claims(&settings, "{\"role\":\"anon\"}").role_index, 2);

    settings.role_claim = "https://a.example/app.role";
    const char *whole = "{\"role\":\"anon\",\"https://a.example/app.role\":\"staff\"}";
    const char *nested = "{\"https://a.example/app\":{\"role\":\"staff\"}}";
    assert_int_equal(check_claims(&settings, whole).role_index, 1);
    assert_int_equal(check_claims(&settings, nested).role_index, 1);
}

static int check_header(const char *header)
{
    struct buf token = {0};
    struct buf signature = {0};
    base64url_encode(&token, header, strlen(header));
    buf_add_str(&token, ".e30");
    struct jwt_key key = {.secret = {(char *)secret, strlen(secret), 0}};
    jwt_key_sign(&key, jwt_algorithm_find("HS256"), token.data, token.len, &signature);
    buf_add_char(&token, '.');
    base64url_encode(&token, signature.data, signature.len);
    struct settings settings = usual_settings();
    int code = check_token(&settings, token.data, "{}").code;
    buf_fini(&token);
    buf_fini(&signature);
    return code;
}

static void test_headers(void **state)
{
    (void)state;
    static const char *const refused[] = {
        "{}",
        "[]",
        "{\"alg\":\"none\"}",
        "{\"alg\":\"hs256\"}",
        "{\"alg\":\"HS512\"}",
        "{\"alg\":\"RS256\"}",
        "{\"alg\":\"none\",\"alg\":\"HS256\"}",
        "{\"alg\":\"HS256\",\"crit\":[\"b64\"],\"b64\":false}",
        "{\"alg\":\"HS256\",\"kid\":7}",
    };
    assert_int_equal(check_header("{\"alg\":\"HS256\",\"kid\":\"any\"}"), ACCEPTED);
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_int_equal(check_header(refused[i]), ERR_INVALID_TOKEN);
}

static void test_any_change_to_a_token_is_refused(void **state)
{
    (void)state;
    struct settings settings = usual_settings();
    struct buf token = {0};
    jwt_sign(&token, "{\"sub\":\"a\"}", secret);
    for (size_t i = 0; i < token.len; i++) {
        char original = token.data[i];
        for (int other = 0; other < 128; other++) {
            token.data[i] = (char)other;
            if (other != original)
                assert_int_equal(check_token(&settings, token.data, "").code, ERR_INVALID_TOKEN);
        }
        token.data[i] = original;
    }
    buf_add_char(&token, '=');
    assert_int_equal(check_token(&settings, token.data, "").code, ERR_INVALID_TOKEN);
    buf_fini(&token);
}

static size_t count_keys(const char *json, bool is_private)
{
    struct jwks jwks;
    struct error err;
    size_t count = jwks_parse(&jwks, json, strlen(json), is_private, &err) ? jwks.keys.count : 0;
    jwks_fini(&jwks);
    return count;
}

#define ZEROS_32 "\"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\""
#define SHARED "{\"kty\":\"oct\",\"k\":" ZEROS_32

static void test_unusable_keys_are_left_out(void **state)
{
    (void)state;
    static const char *const unusable[] = {
        SHARED ",\"use\":\"enc\"}",
        SHARED ",\"key_ops\":[\"sign\"]}",
        SHARED ",\"alg\":\"RS256\"}",
        "{\"kty\":\"oct\",\"k\":\"c2hvcnQ\"}",
        "{\"kty\":\"RSA\",\"e\":\"AQAB\",\"n\":\"wQ\"}",
        "{\"kty\":\"EC\",\"crv\":\"P-256\",\"x\":" ZEROS_32 ",\"y\":" ZEROS_32 "}",
        "{\"kty\":\"OKP\",\"crv\":\"X25519\",\"x\":" ZEROS_32 "}",
    };
    for (size_t i = 0; i < COUNT_OF(unusable); i++)
        assert_int_equal(count_keys(unusable[i], true), 0);
    assert_int_equal(count_keys("{\"keys\":[7,{\"kty\":\"new\"}," SHARED "}]}", true), 1);
    assert_int_equal(count_keys(SHARED ",\"key_ops\":[\"verify\"]}", true), 1);
    assert_int_equal(count_keys(SHARED "}", false), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_claims_pass_as_they_were_signed),
        cmocka_unit_test(test_times),
        cmocka_unit_test(test_issuer_and_audience),
        cmocka_unit_test(test_roles),
        cmocka_unit_test(test_headers),
        cmocka_unit_test(test_any_change_to_a_token_is_refused),
        cmocka_unit_test(test_unusable_keys_are_left_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
