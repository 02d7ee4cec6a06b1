#include "realtime/diff/order.h"

#include "base/quote.h"
#include "base/wire.h"

#include <assert.h>
#include <math.h>

/* Past this, sending the values costs about as much as a full read. */
enum { MAX_RANKED_BYTES = 256 * 1024 };

/* Places */

struct sort_value sort_value_at(const PGresult *rows, int row, int column)
{
    int32_t len = PQgetisnull(rows, row, column) ? -1 : PQgetlength(rows, row, column);
    return (struct sort_value){len, PQgetvalue(rows, row, column)};
}

/* Each value is packed as its length and then its bytes. */
void order_pack(struct buf *place, const struct plan *plan, const PGresult *rows, int row)
{
    for (size_t i = 0; i < plan->sort_count; i++) {
        struct sort_value value = sort_value_at(rows, row, PLAN_FIRST_SORT_COLUMN + (int)i);
        buf_add(place, &value.len, sizeof value.len);
        if (value.len > 0)
            buf_add(place, value.bytes, (size_t)value.len);
    }
}

static struct sort_value unpack(const char **place)
{
    struct sort_value value = {.bytes = *place + sizeof value.len};
    memcpy(&value.len, *place, sizeof value.len);
    *place = value.bytes + (value.len > 0 ? value.len : 0);
    return value;
}

/* Comparing values */

static double as_float(struct sort_value value)
{
    union {
        uint32_t short_bits;
        uint64_t long_bits;
        float short_float;
        double long_float;
    } number;
    if (value.len == sizeof(float)) {
        number.short_bits = wire_u32(value.bytes);
        return number.short_float;
    }
    number.long_bits = wire_u64(value.bytes);
    return number.long_float;
}

/* In PostgreSQL, NaN equals itself and follows every number. */
static int compare_floats(double a, double b)
{
    if (isnan(a) || isnan(b))
        return (isnan(a) != 0) - (isnan(b) != 0);
    return (a > b) - (a < b);
}

static int compare_bytes(struct sort_value a, struct sort_value b)
{
    int difference = memcmp(a.bytes, b.bytes, (size_t)(a.len < b.len ? a.len : b.len));
    return difference ? difference : a.len - b.len;
}

/* A binary numeric: four 16-bit fields, then digits in base 10,000 with no zero at either end. */
enum { NUMERIC_WEIGHT_AT = 2, NUMERIC_SIGN_AT = 4, NUMERIC_DIGITS_AT = 8 };

/* From -2 for -Infinity, over 0 for zero, to 3 for NaN. */
static int numeric_class(struct sort_value value)
{
    switch (wire_number(value.bytes + NUMERIC_SIGN_AT, sizeof(uint16_t))) {
    case 0xF000:
        return -2;
    case 0x4000:
        return -1;
    case 0xD000:
        return 2;
    case 0xC000:
        return 3;
    default:
        return value.len > NUMERIC_DIGITS_AT;
    }
}

static int numeric_weight(struct sort_value value)
{
    return (int16_t)wire_number(value.bytes + NUMERIC_WEIGHT_AT, sizeof(int16_t));
}

static struct sort_value numeric_digits(struct sort_value value)
{
    return (struct sort_value){value.len - NUMERIC_DIGITS_AT, value.bytes + NUMERIC_DIGITS_AT};
}

static int compare_numerics(struct sort_value a, struct sort_value b)
{
    int class = numeric_class(a);
    if (class != numeric_class(b) || abs(class) != 1)
        return class - numeric_class(b);
    if (numeric_weight(a) != numeric_weight(b))
        return class * (numeric_weight(a) - numeric_weight(b));
    return compare_bytes(numeric_digits(a), numeric_digits(b)) * class;
}

/* The lengths are checked because a column's type can change before the catalog shows it. */
static int compare_values(enum sort_kind kind, struct sort_value a, struct sort_value b)
{
    if (kind == SORT_FLOAT && a.len == b.len && (a.len == sizeof(float) || a.len == sizeof(double)))
        return compare_floats(as_float(a), as_float(b));
    if (kind == SORT_NUMERIC && a.len >= NUMERIC_DIGITS_AT && b.len >= NUMERIC_DIGITS_AT)
        return compare_numerics(a, b);
    if (kind == SORT_SIGNED && a.len && b.len && *a.bytes != *b.bytes)
        return (signed char)*a.bytes < (signed char)*b.bytes ? -1 : 1;
    return compare_bytes(a, b);
}

enum order order_directed(const struct sort_term *term, int difference)
{
    if (difference == 0)
        return ORDER_SAME;
    return (difference < 0) != term->descending ? ORDER_BEFORE : ORDER_AFTER;
}

enum order order_compare_values(const struct sort_term *term, struct sort_value a,
                                struct sort_value b)
{
    if (a.len < 0 && b.len < 0)
        return ORDER_SAME;
    if (a.len < 0 || b.len < 0)
        return (a.len < 0) == term->nulls_first ? ORDER_BEFORE : ORDER_AFTER;

    int difference = compare_values(term->kind, a, b);
    return difference && term->kind == SORT_OPAQUE ? ORDER_UNKNOWN
                                                   : order_directed(term, difference);
}

/* Ranks */

static int by_term_and_bytes(const void *a, const void *b)
{
    const struct ranked_value *left = a;
    const struct ranked_value *right = b;
    if (left->term != right->term)
        return left->term < right->term ? -1 : 1;
    return compare_bytes(left->value, right->value);
}

/* 0 if it has none. */
static uint64_t rank_of(const struct ranks *ranks, size_t term, struct sort_value value)
{
    struct ranked_value wanted = {term, value, 0};
    const struct ranked_value *found =
        ranks && ranks->values.count ? bsearch(&wanted, ranks->values.items, ranks->values.count,
                                               sizeof wanted, by_term_and_bytes)
                                     : NULL;
    return found ? found->rank : 0;
}

enum order order_compare(const struct plan *plan, const struct ranks *ranks, const char *place,
                         const char *other)
{
    enum order order = ORDER_SAME;
    for (size_t i = 0; i < plan->sort_count && order == ORDER_SAME; i++) {
        struct sort_value a = unpack(&place);
        struct sort_value b = unpack(&other);
        order = order_compare_values(&plan->sort[i], a, b);
        if (order != ORDER_UNKNOWN)
            continue;

        uint64_t left = rank_of(ranks, i, a);
        uint64_t right = rank_of(ranks, i, b);
        if (left && right)
            order = order_directed(&plan->sort[i], (left > right) - (left < right));
    }
    return order;
}

void ranks_want(struct ranks *ranks, const struct plan *plan, const char *place)
{
    for (size_t i = 0; i < plan->sort_count; i++) {
        struct sort_value value = unpack(&place);
        if (plan->sort[i].kind == SORT_OPAQUE && value.len >= 0)
            VEC_PUSH(&ranks->values, (struct ranked_value){i, value, 0});
    }
}

/* Returns the bytes of those that are left. */
static size_t sort_and_drop_repeats(struct ranks *ranks)
{
    VEC_SORT(&ranks->values, by_term_and_bytes);
    size_t kept = 0;
    size_t bytes = 0;
    VEC_EACH (ranked, &ranks->values) {
        if (kept && by_term_and_bytes(&ranks->values.items[kept - 1], ranked) == 0)
            continue;
        bytes += (size_t)ranked->value.len;
        ranks->values.items[kept++] = *ranked;
    }
    ranks->values.count = kept;
    return bytes;
}

bool ranks_write_params(struct ranks *ranks, const struct plan *plan, struct arena *arena,
                        const char **params)
{
    if (sort_and_drop_repeats(ranks) > MAX_RANKED_BYTES)
        return false;

    struct buf array = {0};
    struct buf text = {0};
    for (size_t term = 0, at = 0; term < plan->sort_count; term++) {
        if (plan->sort[term].kind != SORT_OPAQUE)
            continue;
        buf_add_str(&array, "{}");
        for (; at < ranks->values.count && ranks->values.items[at].term == term; at++) {
            struct sort_value value = ranks->values.items[at].value;
            buf_truncate(&text, 0);
            buf_add(&text, value.bytes, (size_t)value.len);
            quote_array_append(&array, buf_str(&text));
        }
        *params++ = arena_take(arena, &array);
    }
    buf_fini(&text);
    return true;
}

/* A binary int8[] has a header of five integers, and then a length before each element. */
enum { ARRAY_HEADER_BYTES = 20, LENGTH_BYTES = 4, RANK_BYTES = LENGTH_BYTES + 8 };

static uint64_t take_rank(struct sort_value *array)
{
    assert(array->len >= RANK_BYTES);
    array->len -= RANK_BYTES;
    array->bytes += RANK_BYTES;
    return wire_u64(array->bytes - sizeof(uint64_t));
}

void ranks_read(struct ranks *ranks, const struct plan *plan, const PGresult *rows)
{
    size_t sent = ranks->values.count;
    int column = PQnfields(rows) - plan->ranked_count;
    for (size_t term = 0, at = 0; term < plan->sort_count && PQntuples(rows); term++) {
        if (plan->sort[term].kind != SORT_OPAQUE)
            continue;
        struct sort_value array = sort_value_at(rows, 0, column++);
        array.bytes += ARRAY_HEADER_BYTES;
        array.len -= ARRAY_HEADER_BYTES;

        for (; at < sent && ranks->values.items[at].term == term; at++)
            ranks->values.items[at].rank = take_rank(&array);
        for (int row = 0; row < PQntuples(rows); row++) {
            struct ranked_value found = {
                term, sort_value_at(rows, row, PLAN_FIRST_SORT_COLUMN + (int)term),
                take_rank(&array)};
            if (found.value.len >= 0)
                VEC_PUSH(&ranks->values, found);
        }
    }
    VEC_SORT(&ranks->values, by_term_and_bytes);
}

void ranks_fini(struct ranks *ranks)
{
    VEC_FINI(&ranks->values);
}
