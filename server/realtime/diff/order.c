#include "realtime/diff/order.h"

#include "base/wire.h"

#include <math.h>

/* Packed as its length, which is negative for NULL, and then its bytes. */
struct value {
    int32_t len;
    const char *bytes;
};

void order_pack(struct buf *place, const struct plan *plan, const PGresult *rows, int row)
{
    for (size_t i = 0; i < plan->sort_count; i++) {
        int column = PLAN_FIRST_SORT_COLUMN + (int)i;
        int32_t len = PQgetisnull(rows, row, column) ? -1 : PQgetlength(rows, row, column);
        buf_add(place, &len, sizeof len);
        if (len > 0)
            buf_add(place, PQgetvalue(rows, row, column), (size_t)len);
    }
}

static struct value unpack(const char **place)
{
    struct value value = {.bytes = *place + sizeof value.len};
    memcpy(&value.len, *place, sizeof value.len);
    *place = value.bytes + (value.len > 0 ? value.len : 0);
    return value;
}

static double as_float(struct value value)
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

static int compare_bytes(struct value a, struct value b)
{
    int difference = memcmp(a.bytes, b.bytes, (size_t)(a.len < b.len ? a.len : b.len));
    return difference ? difference : a.len - b.len;
}

static int compare_values(enum sort_kind kind, struct value a, struct value b)
{
    if (kind == SORT_FLOAT)
        return compare_floats(as_float(a), as_float(b));
    if (kind == SORT_SIGNED && *a.bytes != *b.bytes)
        return (signed char)*a.bytes < (signed char)*b.bytes ? -1 : 1;
    return compare_bytes(a, b);
}

enum order order_compare(const struct plan *plan, const char *place, const char *other)
{
    for (const struct sort_term *term = plan->sort; term < plan->sort + plan->sort_count; term++) {
        struct value a = unpack(&place);
        struct value b = unpack(&other);
        if (a.len < 0 && b.len < 0)
            continue;
        if (a.len < 0 || b.len < 0)
            return (a.len < 0) == term->nulls_first ? ORDER_BEFORE : ORDER_AFTER;
        int difference = compare_values(term->kind, a, b);
        if (difference == 0)
            continue;
        if (term->kind == SORT_OPAQUE)
            return ORDER_UNKNOWN;
        return (difference < 0) != term->descending ? ORDER_BEFORE : ORDER_AFTER;
    }
    return ORDER_SAME;
}
