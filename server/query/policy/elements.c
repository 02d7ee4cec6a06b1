#include "query/policy/elements.h"

#include "db/types.h"
#include "query/policy/usage.h"

static const struct elements unknown = {0};

/* A cast within a family keeps a value, or fails. 0 for any other type. */
static Oid family_of(Oid type)
{
    switch (type) {
    case TYPE_INT2:
    case TYPE_INT4:
    case TYPE_INT8:
    case TYPE_INT4_ARRAY:
    case TYPE_INT8_ARRAY:
        return TYPE_INT8;
    case TYPE_TEXT:
    case TYPE_VARCHAR:
    case TYPE_TEXT_ARRAY:
        return TYPE_TEXT;
    case TYPE_UUID:
    case TYPE_UUID_ARRAY:
        return TYPE_UUID;
    default:
        return 0;
    }
}

static bool is_like(const struct expr *expr, Oid type)
{
    return family_of(type) && family_of(expr->type) == family_of(type) &&
           !(expr->traits & LOOSE_EQUALITY);
}

static const struct expr *only_target(const struct select *select)
{
    return select && select->targets.count == 1 ? select->targets.items[0] : NULL;
}

static struct elements of_column(const struct select *select, const struct expr *value, Oid type)
{
    bool is_plain = value->kind == EXPR_COLUMN && value->column && value->column->category != 'A';
    return is_plain && is_like(value, type) ? (struct elements){select, value} : unknown;
}

/* The call in `SELECT my_rooms()` or in `SELECT r FROM my_rooms() r`, or else the target itself. */
static const struct expr *call_behind(const struct expr *target)
{
    if (target->kind == EXPR_COLUMN && target->source->is_function)
        return target->source->item->args.items[0];
    return target;
}

struct elements elements_of_rows(const struct select *rows, Oid type)
{
    const struct expr *target = only_target(rows);
    if (!target)
        return unknown;

    const struct expr *call = call_behind(target);
    if (call->kind != EXPR_CALL)
        return of_column(rows, target, type);

    /* The binder spells the value of a function that returns a set as unnest(its query). */
    bool is_set = call->value && expr_is(call->value, EXPR_BUILTIN, "unnest");
    return is_set && is_like(call, type)
               ? elements_of_rows(call->value->args.items[0]->select, type)
               : unknown;
}

static bool is_empty_array(const struct expr *array)
{
    array = expr_uncast(array);
    const char *text = constant_text(array);
    return (array->kind == EXPR_ARRAY && !array->args.count) || (text && strcmp(text, "{}") == 0);
}

/* `select` is the query whose target `array` is, or NULL. */
static struct elements of_array_in(const struct select *select, const struct expr *array, Oid type)
{
    const struct expr *first = array->args.count ? array->args.items[0] : NULL;
    switch (array->kind) {
    case EXPR_CALL:
        return array->value ? of_array_in(NULL, array->value, type) : unknown;
    case EXPR_CAST:
        return is_like(array, type) ? of_array_in(select, first, type) : unknown;
    case EXPR_CHOICE:
        return array->args.count == 2 && is_empty_array(array->args.items[1])
                   ? of_array_in(select, first, type)
                   : unknown;
    case EXPR_SELECT:
        return only_target(array->select)
                   ? of_array_in(array->select, only_target(array->select), type)
                   : unknown;
    case EXPR_ARRAY_OF_ROWS:
        return first ? elements_of_rows(first->select, type) : unknown;
    default:
        return select && expr_is(array, EXPR_BUILTIN, "array_agg") && first
                   ? of_column(select, first, type)
                   : unknown;
    }
}

struct elements elements_of_array(const struct expr *array, Oid type)
{
    return of_array_in(NULL, array, type);
}
