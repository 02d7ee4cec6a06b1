#include "query/equalities.h"

#include "base/vec.h"
#include "db/types.h"

typedef VEC(struct equality) equalities;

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

static void add_conjuncts(equalities *all, struct arena *arena, const struct condition *conditions)
{
    for (const struct condition *condition = conditions; condition; condition = condition->next) {
        struct choices choices = {0};
        if (condition->kind == CONDITION_AND && !condition->negated)
            add_conjuncts(all, arena, condition->children);
        else if (gather(&choices, condition) && choices.values.count)
            VEC_PUSH(all, keep(arena, &choices));
        VEC_FINI(&choices.values);
    }
}

void equalities_collect(struct plan *plan, const struct node *root)
{
    equalities all = {0};
    add_conjuncts(&all, &plan->arena, root->conditions);
    plan->equalities = arena_copy(&plan->arena, all.items, all.count * sizeof *all.items);
    plan->equality_count = all.count;
    VEC_FINI(&all);
}
