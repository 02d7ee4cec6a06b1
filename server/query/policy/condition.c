/*
 * Every rule here says "if this is true, then so is that". Nothing is ever concluded from a
 * condition being false, so NOT has no rule, and whatever has none is ALWAYS.
 */
#include "query/policy/condition.h"

#include "db/types.h"
#include "query/policy/elements.h"
#include "query/policy/words.h"

#include <string.h>

enum { MAX_STEPS = 300000, MAX_DEPTH = 200 };

static const struct route *or_always(const struct route *route)
{
    return route ? route : &route_always;
}

static const struct route *join_all(struct route_finder finder, enum route_kind kind,
                                    struct exprs conditions)
{
    const struct route *route = kind == ROUTE_AND ? &route_always : &route_never;
    for (size_t i = 0; i < conditions.count; i++)
        route = route_join(finder.arena, kind, route, condition_route(finder, conditions.items[i]));
    return route;
}

const struct route *conditions_route(struct route_finder finder, struct exprs conditions)
{
    return join_all(finder, ROUTE_AND, conditions);
}

/* Some combination of the query's rows meets its conditions, and `also` if that is not NULL. */
static const struct route *route_some_row(struct route_finder finder, const struct select *select,
                                          const struct expr *also)
{
    struct frame frame = {finder.frame, .conditions = select->conditions};
    if (also)
        frame.conditions = exprs_with(finder.arena, frame.conditions, also);
    size_t count = 0;
    for (const struct source *source = select->sources; source; source = source->next)
        count++;
    frame.sources = ARENA_NEW(finder.arena, struct source *, count);
    for (struct source *source = select->sources; source; source = source->next)
        if (!source->optional)
            frame.sources[frame.source_count++] = source;
    finder.frame = &frame;

    const struct route *route = conditions_route(finder, frame.conditions);
    bool is_inner = false; /* then the outer query's terms take it whole, where they can */
    for (const struct frame *outer = frame.outer; outer; outer = outer->outer)
        is_inner |= outer->source_count > 0;
    if (is_inner || route_is_narrow(route))
        return route;
    return route_join(finder.arena, ROUTE_AND, route, or_always(term_frame_gate(&finder)));
}

static bool selects_a_value(const struct select *select)
{
    return !select->sources && !select->conditions.count && !select->grouped &&
           !select->branches[0];
}

/* Whether each row that the query gives comes from rows that meet its conditions. */
static bool gives_its_rows(const struct select *select)
{
    return !select->aggregated || selects_a_value(select);
}

static const struct route *route_exists(struct route_finder finder, const struct select *select)
{
    if (select->branches[0])
        return route_join(finder.arena, ROUTE_OR, route_exists(finder, select->branches[0]),
                          route_exists(finder, select->branches[1]));
    return gives_its_rows(select) ? route_some_row(finder, select, NULL) : &route_always;
}

/* The subquery that gives `expr` its value, behind any casts and calls; or NULL. */
static const struct select *subquery_behind(const struct expr *expr)
{
    while (expr->kind == EXPR_CAST || expr->value)
        expr = expr->value ? expr->value : expr->args.items[0];
    const struct select *select = expr->select;
    return select && select->targets.count == 1 ? select : NULL;
}

/* `expr` with the target of subquery_behind() in that subquery's place. */
static const struct expr *with_target(struct arena *arena, const struct expr *expr)
{
    if (expr->value)
        return with_target(arena, expr->value);
    if (expr->kind == EXPR_CAST)
        return expr_with_arg(arena, expr, 0, with_target(arena, expr->args.items[0]));
    return expr->select->targets.items[0];
}

/*
 * For a test that is never true of NULL: an operand that is a subquery has found a row, and the
 * test holds of that row's target.
 */
static const struct route *route_through_operand(struct route_finder finder,
                                                 const struct expr *test, size_t operand)
{
    const struct select *select = subquery_behind(test->args.items[operand]);
    if (!select || !gives_its_rows(select) || term_gate(&finder, test->args.items[operand]))
        return &route_always;
    const struct expr *target = with_target(finder.arena, test->args.items[operand]);
    bool keeps_meaning = !(target->traits & (LOOSE_EQUALITY | ACROSS_ROWS));
    return route_some_row(
        finder, select, keeps_meaning ? expr_with_arg(finder.arena, test, operand, target) : NULL);
}

static bool is_constant(const struct expr *expr, const char *text)
{
    return expr_is(expr, EXPR_CONSTANT, text);
}

/* `count(...) > 0`, given the query that counts. */
static bool counts_some(const struct expr *test, const struct expr *count,
                        const struct select *select)
{
    const struct expr *least = test->args.items[1];
    return !select->grouped && expr_is(count, EXPR_BUILTIN, "count") &&
           ((is_among(" > <> ", test->name) && is_constant(least, "0")) ||
            (is_among(" = >= ", test->name) && is_constant(least, "1")));
}

/* A subquery whose one value is true. */
static const struct route *route_true_row(struct route_finder finder, const struct select *select)
{
    if (select->targets.count != 1)
        return &route_always;
    const struct expr *target = select->targets.items[0];
    if (gives_its_rows(select))
        return route_some_row(finder, select, target);
    bool counts =
        target->kind == EXPR_OPERATOR && counts_some(target, target->args.items[0], select);
    return counts ? route_some_row(finder, select, NULL) : &route_always;
}

/* The one element of `ARRAY[x]`, or NULL. */
static const struct expr *only_element(const struct expr *array)
{
    return array->kind == EXPR_ARRAY && array->args.count == 1 ? array->args.items[0] : NULL;
}

/* The x of `to_jsonb(x)`, `jsonb_build_array(x)` or `to_jsonb(ARRAY[x])`, or NULL. */
static const struct expr *only_json_value(const struct expr *json)
{
    if (json->kind != EXPR_BUILTIN || json->args.count != 1 ||
        !is_among(" to_jsonb jsonb_build_array ", json->name))
        return NULL;
    const struct expr *value = json->args.items[0];
    return only_element(value) && json->name[0] == 't' ? only_element(value) : value;
}

static const struct route *match(struct route_finder finder, const struct expr *of_row,
                                 const struct expr *value, enum holding holding)
{
    if (!of_row || !value)
        return NULL;
    return term_match(&finder, facet_of(finder.arena, of_row, finder.subject), value, holding);
}

static const struct route *match_elements(struct route_finder finder, const struct expr *array,
                                          const struct expr *value, enum holding holding)
{
    return term_match(&finder, facet_of_elements(finder.arena, array, finder.subject), value,
                      holding);
}

static bool is_scalar(const struct expr *value)
{
    return value &&
           (value->type == TYPE_UUID || value->type == TYPE_TEXT || value->type == TYPE_INT4 ||
            value->type == TYPE_INT8 || expr_is(value, EXPR_OPERATOR, "->>"));
}

/* `whole` contains all of `part`, or with `overlap` some of it. */
static const struct route *route_contains(struct route_finder finder, const struct expr *whole,
                                          const struct expr *part, bool overlap)
{
    const struct route *route = match(finder, only_element(part), whole, HOLDS_ARRAY);
    if (!route)
        route = match(finder, only_json_value(part), whole, HOLDS_JSON_ELEMENTS);
    /* Every array contains an empty one, and ARRAY[x] is empty if x is an empty array. */
    if (!route && (overlap || is_scalar(only_element(part))))
        route = match_elements(finder, whole, part, HOLDS_ARRAY);
    return route;
}

/* NULL if neither operand is a facet that the other gives values for. */
static const struct route *route_by_operands(struct route_finder finder, const char *op,
                                             const struct expr *a, const struct expr *b)
{
    if (strcmp(op, "?") == 0)
        return match(finder, b, a, HOLDS_JSON_KEYS);
    if (strcmp(op, "@>") == 0 || strcmp(op, "&&") == 0)
        return route_contains(finder, a, b, *op == '&');
    if (strcmp(op, "=") != 0)
        return NULL;
    if (a->type == TYPE_BOOL && a->kind != EXPR_COLUMN && b->type == TYPE_BOOL &&
        expr_is(b, EXPR_CONSTANT, "true"))
        return condition_route(finder, a);
    return match(finder, a, b, HOLDS_ONE);
}

static const struct route *route_operator(struct route_finder finder, const struct expr *test)
{
    const struct expr *a = test->args.items[0], *b = test->args.items[1];
    const struct route *route = route_by_operands(finder, test->name, a, b);
    if (!route && is_among(" = && <@ ", test->name))
        route = route_by_operands(finder, *test->name == '<' ? "@>" : test->name, b, a);
    if (route)
        return route;
    if (a->select && a->select->targets.count == 1 &&
        counts_some(test, a->select->targets.items[0], a->select))
        return route_some_row(finder, a->select, NULL);
    return route_join(finder.arena, ROUTE_AND, route_through_operand(finder, test, 0),
                      route_through_operand(finder, test, 1));
}

/* `value` is among the elements. NULL if their query is not known. */
static const struct route *route_among(struct route_finder finder, const struct expr *value,
                                       struct elements elements)
{
    if (!elements.select)
        return NULL;
    return route_some_row(finder, elements.select,
                          expr_equals(finder.arena, value, elements.value));
}

static const struct route *route_any(struct route_finder finder, const struct expr *test)
{
    const struct expr *value = test->args.items[0], *array = test->args.items[1];
    if (strcmp(test->name, "=") != 0)
        return &route_always;
    const struct route *route = match(finder, value, array, HOLDS_ARRAY);
    if (!route)
        route = match_elements(finder, array, value, HOLDS_ONE);
    if (!route)
        route = route_among(finder, value, elements_of_array(array, value->type));
    if (route)
        return route;

    bool is_flat_list = array->kind == EXPR_ARRAY;
    struct exprs tests = {0};
    for (size_t i = 0; is_flat_list && i < array->args.count; i++) {
        const struct expr *element = array->args.items[i];
        is_flat_list = element->kind == EXPR_COLUMN && element->column &&
                       element->column->category != 'A' &&
                       element->type == array->args.items[0]->type;
        tests = exprs_with(finder.arena, tests, expr_equals(finder.arena, value, element));
    }
    return is_flat_list && !(array->traits & LOOSE_EQUALITY)
               ? join_all(finder, ROUTE_OR, tests)
               : route_through_operand(finder, test, 0);
}

static const struct route *route_in(struct route_finder finder, const struct expr *test)
{
    const struct expr *value = test->args.items[0], *rows = test->args.items[1];
    if (strcmp(test->name, "=") != 0)
        return &route_always;
    const struct route *route = match(finder, value, rows, HOLDS_ROWS);
    if (!route)
        route = route_among(finder, value, elements_of_rows(rows->select, value->type));
    return route ? route : route_exists(finder, rows->select);
}

/* By the kind of node, for a condition that involves the row. */
static const struct route *route_by_kind(struct route_finder finder, const struct expr *condition)
{
    switch (condition->kind) {
    case EXPR_AND:
    case EXPR_WHEN:
    case EXPR_IS_TRUE:
        return conditions_route(finder, condition->args);
    case EXPR_OR:
    case EXPR_CHOICE:
        return join_all(finder, ROUTE_OR, condition->args);
    case EXPR_CAST:
        return condition->args.items[0]->type == TYPE_BOOL
                   ? conditions_route(finder, condition->args)
                   : &route_always;
    case EXPR_CALL:
        return condition->value ? condition_route(finder, condition->value) : &route_always;
    case EXPR_OPERATOR:
        return route_operator(finder, condition);
    case EXPR_ANY:
        return route_any(finder, condition);
    case EXPR_IN:
        return route_in(finder, condition);
    case EXPR_IS_NOT_NULL:
        return route_through_operand(finder, condition, 0);
    case EXPR_EXISTS:
        return condition->args.items[0]->select
                   ? route_exists(finder, condition->args.items[0]->select)
                   : &route_always;
    case EXPR_SELECT:
        return route_true_row(finder, condition->select);
    default:
        return &route_always;
    }
}

const struct route *condition_route(struct route_finder finder, const struct expr *condition)
{
    if (++*finder.steps > MAX_STEPS || ++finder.depth > MAX_DEPTH || condition->type != TYPE_BOOL)
        return &route_always;
    if (condition->kind == EXPR_CONSTANT)
        return is_constant(condition, "true") ? &route_always : &route_never;
    /* These come apart for free, and their constants should not cost a term. */
    bool is_junction = condition->kind == EXPR_AND || condition->kind == EXPR_OR ||
                       condition->kind == EXPR_WHEN ||
                       (condition->kind == EXPR_SELECT && selects_a_value(condition->select));
    const struct route *gate = is_junction ? NULL : term_gate(&finder, condition);
    if (gate)
        return gate;
    const struct route *route = route_by_kind(finder, condition);
    if (route->kind != ROUTE_ALWAYS || is_junction)
        return route;
    return or_always(term_row_test(&finder, condition));
}
