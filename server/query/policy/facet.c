#include "query/policy/facet.h"

#include "db/types.h"
#include "query/operator.h"
#include "query/policy/words.h"

#include <string.h>

/* trim_scale() takes integers and numerics, and refuses floats, which many integers may equal. */
static const struct spelling as_integer = {"%s::text", "pg_catalog.trim_scale(%s)::text",
                                           .in_json = true};
static const struct spelling as_numeric = {"pg_catalog.trim_scale(%s)::text",
                                           "pg_catalog.trim_scale(%s)::text", .in_json = true};
static const struct spelling as_uuid = {"%s::text", "(%s)::uuid::text", .in_json = true};
static const struct spelling as_text = {"%s::text", "(%s)::text", .is_text = true, .in_json = true};
static const struct spelling as_label = {"%s::text", "(%s)::text", .in_json = true,
                                         .few_values = true};
static const struct spelling as_boolean = {"%s::text", "(%s)::boolean::text", .few_values = true};
/* JSON does not follow DateStyle. */
static const struct spelling as_date = {"pg_catalog.to_json(%s::date)::text",
                                        "pg_catalog.to_json((%s)::date)::text", .is_text = false};
static const struct spelling as_citext = {"pg_catalog.lower(%s::text COLLATE \"default\")",
                                          "pg_catalog.lower((%s)::text COLLATE \"default\")",
                                          .is_text = true};
/* The cast itself would fail on a row that holds something else. */
static const struct spelling as_uuid_in_text = {
    "pg_catalog.translate(%s::text, 'ABCDEF{}-', 'abcdef')",
    "pg_catalog.translate((%s)::uuid::text, '-', '')", .is_text = false};

/* A value of the row, not yet spelled. */
struct reading {
    const char *sql;
    const struct spelling *spelling; /* NULL if it has none */
    const struct column *column;
};

static const struct spelling *spelling_of_type(Oid type)
{
    switch (type) {
    case TYPE_INT2:
    case TYPE_INT4:
    case TYPE_INT8:
        return &as_integer;
    case TYPE_NUMERIC:
        return &as_numeric;
    case TYPE_UUID:
        return &as_uuid;
    case TYPE_TEXT:
    case TYPE_VARCHAR:
        return &as_text;
    case TYPE_BOOL:
        return &as_boolean;
    case TYPE_DATE:
        return &as_date;
    default:
        return NULL;
    }
}

static struct reading read_column(struct arena *arena, const struct column *column)
{
    struct reading reading = {arena_printf(arena, "t.%s", quote_name(arena, column->name)),
                              spelling_of_type(column->type), column};
    if (column->category == 'E')
        reading.spelling = &as_label;
    else if (column_is_citext(column))
        reading.spelling = &as_citext;
    if (!column->deterministic)
        reading.spelling = NULL;
    return reading;
}

static const struct spelling *spelling_after_cast(const struct spelling *from,
                                                  const struct expr *cast)
{
    const struct spelling *to =
        expr_is(cast, EXPR_CAST, "citext") ? &as_citext : spelling_of_type(cast->type);
    if (!from || from == &as_uuid_in_text)
        return to == &as_uuid ? from : NULL;
    if (from == to || (from == &as_label && cast->type == cast->args.items[0]->type))
        return from;
    if (to == &as_text || to == &as_citext)
        return from == &as_date ? NULL : to;
    if (to == &as_uuid && from == &as_text)
        return &as_uuid_in_text;
    return from == &as_integer && to == &as_numeric ? from : NULL;
}

static bool is_column_of(const struct expr *expr, const struct source *subject)
{
    return expr->kind == EXPR_COLUMN && expr->source == subject && expr->column;
}

/* `column ->> 'key'`. Only jsonb: json can hold text that the operator refuses. */
static bool is_json_field(const struct expr *expr, const struct source *subject)
{
    if (!expr_is(expr, EXPR_OPERATOR, "->>"))
        return false;
    const struct expr *document = expr->args.items[0], *key = expr_uncast(expr->args.items[1]);
    return is_column_of(document, subject) && document->type == TYPE_JSONB &&
           key->kind == EXPR_CONSTANT && *key->before == '\'' &&
           (key == expr->args.items[1] || expr->args.items[1]->type == TYPE_TEXT);
}

static struct reading read_expr(struct arena *arena, const struct expr *expr,
                                const struct source *subject)
{
    if (is_column_of(expr, subject))
        return read_column(arena, expr->column);
    if (is_json_field(expr, subject)) {
        struct reading field = read_column(arena, expr->args.items[0]->column);
        field.sql = arena_printf(arena, "(%s" BUILT_IN("->>") "%s)", field.sql,
                                 expr_uncast(expr->args.items[1])->before);
        field.spelling = &as_text;
        return field;
    }
    bool changes_case =
        expr_is(expr, EXPR_BUILTIN, "lower") || expr_is(expr, EXPR_BUILTIN, "upper");
    if ((expr->kind != EXPR_CAST && !changes_case) || expr->args.count != 1)
        return (struct reading){0};
    struct reading inner = read_expr(arena, expr->args.items[0], subject);
    if (!changes_case)
        inner.spelling = spelling_after_cast(inner.spelling, expr);
    else if (inner.spelling == &as_text)
        inner.sql = arena_printf(arena, "pg_catalog.%s(%s::text)", expr->name, inner.sql);
    else
        inner.spelling = NULL;
    return inner;
}

static struct facet spell(struct arena *arena, struct reading reading)
{
    if (!reading.spelling)
        return (struct facet){0};
    return (struct facet){arena_printf(arena, reading.spelling->facet, reading.sql),
                          reading.spelling, reading.column};
}

struct facet facet_of_column(struct arena *arena, const struct column *column)
{
    return spell(arena, read_column(arena, column));
}

#define MAGNITUDE(sql) {sql, sql "::text", .is_text = false}

static const struct spelling *magnitude_of_type(Oid type)
{
    static const struct spelling of_number = MAGNITUDE("(%s)::float8");
    /* A numeric may be too large or too small for a float8, and NaN sorts last. */
    static const struct spelling of_numeric =
        MAGNITUDE("pg_catalog.round(greatest(least(%s, 1e300), -1e300), 12)::float8");
    static const struct spelling of_timestamp = MAGNITUDE("pg_catalog.date_part('epoch', %s)");
    static const struct spelling of_date =
        MAGNITUDE("pg_catalog.date_part('epoch', least(%s, '9999-01-01'))");
    /* Its first 52 bits, which hold the time of a version 7 UUID. */
    static const struct spelling of_uuid = MAGNITUDE(
        "pg_catalog.textcat('x', pg_catalog.replace((%s)::text, '-', ''))::bit(52)::int8::float8");

    switch (type) {
    case TYPE_INT2:
    case TYPE_INT4:
    case TYPE_INT8:
        return &of_number;
    case TYPE_NUMERIC:
        return &of_numeric;
    case TYPE_TIMESTAMP:
    case TYPE_TIMESTAMPTZ:
        return &of_timestamp;
    case TYPE_DATE:
        return &of_date;
    case TYPE_UUID:
        return &of_uuid;
    default:
        return NULL;
    }
}

struct facet facet_of_magnitude(struct arena *arena, const struct column *column)
{
    struct reading reading = read_column(arena, column);
    reading.spelling = magnitude_of_type(column->type);
    return spell(arena, reading);
}

struct facet facet_of(struct arena *arena, const struct expr *expr, const struct source *subject)
{
    return spell(arena, read_expr(arena, expr, subject));
}

struct facet facet_of_elements(struct arena *arena, const struct expr *expr,
                               const struct source *subject)
{
    static const struct {
        const char *type_sql;
        const struct spelling *spelling;
    } arrays[] = {
        {"uuid[]", &as_uuid},        {"text[]", &as_text},       {"character varying[]", &as_text},
        {"smallint[]", &as_integer}, {"integer[]", &as_integer}, {"bigint[]", &as_integer},
    };
    for (size_t i = 0; is_column_of(expr, subject) && i < COUNT_OF(arrays); i++) {
        const struct column *column = expr->column;
        if (column->deterministic && strcmp(column->type_sql, arrays[i].type_sql) == 0)
            return (struct facet){
                arena_printf(
                    arena, "ARRAY(SELECT e::text FROM pg_catalog.unnest(%s) e WHERE e IS NOT NULL)",
                    read_column(arena, column).sql),
                arrays[i].spelling, column};
    }
    return (struct facet){0};
}
