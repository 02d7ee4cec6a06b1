#include "query/equalities.h"

#include "base/vec.h"
#include "db/types.h"
#include "query/policy/words.h"
#include "query/tree.h"

/* Further ones would cost each round more than they save. */
enum { MAX_BOUNDS = 4 };

/* Values of one column, while they are gathered. */
struct choices {
    const struct column *column;
    VEC(const char *) values;
};

static bool gather_test(struct choices *choices, const struct condition *test)
{
    const struct column *column = test->field.column;
    if (test->field.path || column->function || test->from_text || test->reads_clock ||
        (choices->column && choices->column != column))
        return false;
    choices->column = column;

    if (test->op->operand == OPERAND_LIST) {
        for (const struct name *item = test->items; item; item = item->next)
            VEC_PUSH(&choices->values, item->text);
        return true;
    }
    bool is_truth = test->op->operand == OPERAND_KEYWORD && column->type == TYPE_BOOL &&
                    (strcmp(test->value, "TRUE") == 0 || strcmp(test->value, "FALSE") == 0);
    if (is_truth)
        VEC_PUSH(&choices->values, test->value[0] == 'T' ? "true" : "false");
    else if (strcmp(test->op->name, "eq") == 0 && !test->quantifier)
        VEC_PUSH(&choices->values, test->value);
    else
        return false;
    return true;
}

/* False unless `condition` holds only where one column has one of the gathered values. */
static bool gather(struct choices *choices, const struct condition *condition)
{
    if (condition->negated)
        return false;
    if (condition->kind == CONDITION_TEST)
        return gather_test(choices, condition);
    if (condition->kind != CONDITION_OR)
        return false;
    for (const struct condition *child = condition->children; child; child = child->next)
        if (!gather(choices, child))
            return false;
    return true;
}

static struct equality keep(struct arena *arena, const struct choices *choices)
{
    const char **values = ARENA_NEW(arena, const char *, choices->values.count);
    for (size_t i = 0; i < choices->values.count; i++)
        values[i] = arena_strdup(arena, choices->values.items[i]);
    return (struct equality){choices->column, values, choices->values.count};
}

/* The limit that `test` sets on that side of a column, or NULL. */
static const char *limit_of(const struct condition *test, const struct column *column,
                            bool is_upper)
{
    if (test->field.column != column || test->field.path || test->from_text || test->reads_clock ||
        test->quantifier)
        return NULL;
    return is_among(is_upper ? " lt lte eq " : " gt gte eq ", test->op->name) ? test->value : NULL;
}

/* False unless `condition` holds only within one of the gathered limits. */
static bool gather_limits(struct choices *choices, const struct condition *condition, bool is_upper)
{
    if (condition->negated || condition->kind == CONDITION_PRESENT)
        return false;
    if (condition->kind == CONDITION_TEST) {
        const char *limit = limit_of(condition, choices->column, is_upper);
        if (limit)
            VEC_PUSH(&choices->values, limit);
        return limit;
    }

    /* An OR needs a limit from each side, and an AND from any one. */
    bool decisive = condition->kind == CONDITION_AND;
    size_t count = choices->values.count;
    for (const struct condition *child = condition->children; child; child = child->next) {
        if (gather_limits(choices, child, is_upper) != decisive)
            continue;
        choices->values.count = decisive ? choices->values.count : count;
        return decisive;
    }
    return !decisive;
}

struct collector {
    struct arena *arena;
    VEC(struct equality) equalities;
    VEC(struct bound) bounds;
};

/* Of the column that comes first, as `at` does in `or=(at.lt.X,and(at.eq.X,id.lt.Y))`. */
static void add_bounds(struct collector *collector, const struct condition *condition)
{
    const struct condition *first = condition;
    while (first->children)
        first = first->children;
    if (first->kind != CONDITION_TEST || first->field.column->function)
        return;

    for (int is_upper = 0; is_upper <= 1 && collector->bounds.count < MAX_BOUNDS; is_upper++) {
        struct choices choices = {.column = first->field.column};
        if (gather_limits(&choices, condition, is_upper) && choices.values.count)
            VEC_PUSH(&collector->bounds,
                     (struct bound){keep(collector->arena, &choices), is_upper});
        VEC_FINI(&choices.values);
    }
}

static void add_conjuncts(struct collector *collector, const struct condition *conditions)
{
    for (const struct condition *condition = conditions; condition; condition = condition->next) {
        struct choices choices = {0};
        if (condition->kind == CONDITION_AND && !condition->negated)
            add_conjuncts(collector, condition->children);
        else if (gather(&choices, condition) && choices.values.count)
            VEC_PUSH(&collector->equalities, keep(collector->arena, &choices));
        else
            add_bounds(collector, condition);
        VEC_FINI(&choices.values);
    }
}

struct equalities equalities_collect(struct arena *arena, const struct node *root)
{
    struct collector collector = {.arena = arena};
    add_conjuncts(&collector, root->conditions);

    size_t count = collector.equalities.count, bound_count = collector.bounds.count;
    struct equalities all = {
        arena_copy(arena, collector.equalities.items, count * sizeof(struct equality)), count,
        arena_copy(arena, collector.bounds.items, bound_count * sizeof(struct bound)), bound_count};
    VEC_FINI(&collector.equalities);
    VEC_FINI(&collector.bounds);
    return all;
}
