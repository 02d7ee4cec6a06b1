#include "query/policy/tree.h"

#include "db/types.h"
#include "query/operator.h"

const struct expr expr_unknown = {.kind = EXPR_OTHER};

static struct exprs copy_list(struct arena *arena, struct exprs list, size_t extra)
{
    struct exprs copy = {ARENA_NEW(arena, const struct expr *, list.count + extra), list.count};
    for (size_t i = 0; i < list.count; i++)
        copy.items[i] = list.items[i];
    return copy;
}

struct exprs exprs_with(struct arena *arena, struct exprs list, const struct expr *item)
{
    struct exprs longer = copy_list(arena, list, 1);
    longer.items[longer.count++] = item;
    return longer;
}

struct expr *expr_new(struct arena *arena, struct expr model)
{
    model.args = copy_list(arena, model.args, 0);
    for (size_t i = 0; i < model.args.count; i++)
        model.traits |= model.args.items[i]->traits;
    return arena_copy(arena, &model, sizeof model);
}

const struct expr *expr_with_arg(struct arena *arena, const struct expr *expr, size_t index,
                                 const struct expr *arg)
{
    struct expr *copy = expr_new(arena, *expr);
    copy->args.items[index] = arg;
    copy->traits |= arg->traits;
    return copy;
}

struct expr *expr_junction(struct arena *arena, enum expr_kind kind, struct exprs conditions)
{
    const char *if_empty = kind == EXPR_AND ? "(true" : "(false";
    return expr_new(arena, (struct expr){kind, .type = TYPE_BOOL, .readers = AS_ANYONE,
                                         .before = conditions.count ? "(" : if_empty,
                                         .between = kind == EXPR_AND ? " AND " : " OR ",
                                         .after = ")", .args = conditions});
}

const struct expr *expr_equals(struct arena *arena, const struct expr *a, const struct expr *b)
{
    bool built_in = !((a->traits | b->traits) & FOREIGN_TYPE);
    return expr_new(arena,
                    (struct expr){EXPR_OPERATOR, "=", TYPE_BOOL, .readers = built_in ? AS_TERM : 0,
                                  .before = "(", .between = BUILT_IN("="), .after = ")",
                                  .args = EXPRS(a, b)});
}

const struct expr *expr_uncast(const struct expr *expr)
{
    while (expr->kind == EXPR_CAST)
        expr = expr->args.items[0];
    return expr;
}

bool expr_is(const struct expr *expr, enum expr_kind kind, const char *name)
{
    return expr->kind == kind && expr->name && strcmp(expr->name, name) == 0;
}
