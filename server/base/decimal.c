#include "base/decimal.h"

#include "base/buf.h"

#include <assert.h>
#include <openssl/bn.h>
#include <openssl/crypto.h>
#include <sys/param.h>

enum { MAX_DIGITS = 1000 };

/* PostgreSQL counts in groups of four digits, and gives a quotient at least 16 significant ones. */
enum { GROUP_DIGITS = 4, QUOTIENT_DIGITS = 16, MAX_QUOTIENT_SCALE = 1000 };

/* OpenSSL's arithmetic fails only for want of memory. */
static void must(bool succeeded)
{
    if (!succeeded)
        abort();
}

bool decimal_is_valid(const char *text)
{
    size_t len = strspn(text, "-.0123456789");
    return len && len <= MAX_DIGITS && !text[len];
}

int decimal_scale(const char *decimal)
{
    const char *point = strchr(decimal, '.');
    return point ? (int)strlen(point + 1) : 0;
}

/* The decimal times ten to the power of `scale`, which is at least its own. */
static BIGNUM *to_integer(const char *decimal, int scale)
{
    struct buf digits = {0};
    for (const char *at = decimal; *at; at++)
        if (*at != '.')
            buf_add_char(&digits, *at);
    for (int i = decimal_scale(decimal); i < scale; i++)
        buf_add_char(&digits, '0');

    BIGNUM *integer = NULL;
    must(BN_dec2bn(&integer, buf_str(&digits)));
    buf_fini(&digits);
    return integer;
}

/* Takes `integer`. */
static char *from_integer(BIGNUM *integer, int scale)
{
    char *text = BN_bn2dec(integer);
    must(text);
    const char *digits = text + (*text == '-');
    int whole = (int)strlen(digits) - scale;

    struct buf decimal = {0};
    buf_printf(&decimal, "%s%.*s", *text == '-' ? "-" : "", MAX(whole, 1),
               whole > 0 ? digits : "0");
    if (scale)
        buf_add_char(&decimal, '.');
    for (int i = whole; i < 0; i++)
        buf_add_char(&decimal, '0');
    buf_add_str(&decimal, digits + MAX(whole, 0));

    OPENSSL_free(text);
    BN_free(integer);
    return buf_take(&decimal);
}

static char *combine(const char *a, const char *b,
                     int (*operation)(BIGNUM *, const BIGNUM *, const BIGNUM *))
{
    int scale = MAX(decimal_scale(a), decimal_scale(b));
    BIGNUM *left = to_integer(a, scale);
    BIGNUM *right = to_integer(b, scale);
    must(operation(left, left, right));
    BN_free(right);
    return from_integer(left, scale);
}

char *decimal_add(const char *a, const char *b)
{
    return combine(a, b, BN_add);
}

char *decimal_subtract(const char *a, const char *b)
{
    return combine(a, b, BN_sub);
}

int decimal_compare(const char *a, const char *b)
{
    int scale = MAX(decimal_scale(a), decimal_scale(b));
    BIGNUM *left = to_integer(a, scale);
    BIGNUM *right = to_integer(b, scale);
    int difference = BN_cmp(left, right);
    BN_free(left);
    BN_free(right);
    return difference;
}

/* A number's first group that is not zero: its value, and its power of 10,000. */
struct leading_group {
    int value, weight;
};

static struct leading_group leading_group_of(const char *decimal)
{
    const char *at = decimal + strspn(decimal, "-0.");
    if (!*at)
        return (struct leading_group){0};

    const char *point = decimal + strcspn(decimal, ".");
    int power = (int)(point - at) - (at < point);
    struct leading_group group = {.weight = (power >= 0 ? power : power - GROUP_DIGITS + 1) /
                                            GROUP_DIGITS};
    for (; power >= group.weight * GROUP_DIGITS; power--) {
        at += *at == '.';
        group.value = group.value * 10 + (*at ? *at++ - '0' : 0);
    }
    return group;
}

char *decimal_average(const char *sum, int64_t count)
{
    assert(count > 0);
    struct buf divisor_text = {0};
    buf_add_uint(&divisor_text, (uint64_t)count);
    struct leading_group above = leading_group_of(sum);
    struct leading_group below = leading_group_of(divisor_text.data);
    int weight = above.weight - below.weight - (above.value <= below.value);
    int scale = MIN(QUOTIENT_DIGITS - weight * GROUP_DIGITS, MAX_QUOTIENT_SCALE);
    scale = MAX(scale, decimal_scale(sum));

    BIGNUM *dividend = to_integer(sum, scale);
    BIGNUM *divisor = to_integer(divisor_text.data, 0);
    BIGNUM *half = BN_new();
    BIGNUM *quotient = BN_new();
    BN_CTX *scratch = BN_CTX_new();
    must(half && quotient && scratch);

    /* The division cuts towards zero, so adding half the divisor rounds halves away from it. */
    must(BN_rshift1(half, divisor));
    BN_set_negative(half, BN_is_negative(dividend));
    must(BN_add(dividend, dividend, half) && BN_div(quotient, NULL, dividend, divisor, scratch));

    BN_CTX_free(scratch);
    BN_free(half);
    BN_free(divisor);
    BN_free(dividend);
    buf_fini(&divisor_text);
    return from_integer(quotient, scale);
}
