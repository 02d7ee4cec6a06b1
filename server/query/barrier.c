#include "query/barrier.h"

#include "db/types.h"
#include "query/policy/words.h"

#include <string.h>

/* Arrays, records, ranges and extensions' types compare by code that may raise. */
static bool compares_safely(const struct field *field)
{
    const struct column *column = field->column;
    if (field->path || column->function)
        return false;
    if (column->type >= FIRST_USER_OID)
        return column->category == 'E' || column_is_citext(column);
    return column->type == TYPE_UUID || column->type == TYPE_BYTEA ||
           strchr("BDINST", column->category);
}

/* Whether nothing can raise in deciding if the embedding has a row for its parent. */
static bool embed_is_leakproof(const struct node *embed)
{
    bool leakproof = !embed->table->function;
    for (const struct condition *each = embed->conditions; each; each = each->next)
        leakproof = leakproof && (each->kind == CONDITION_PRESENT || condition_is_leakproof(each));
    for (const struct node *child = embed->children; child; child = child->next)
        leakproof = leakproof && (!child->selects_parent || embed_is_leakproof(child));
    return leakproof;
}

bool condition_is_leakproof(const struct condition *condition)
{
    if (condition->kind == CONDITION_PRESENT)
        return false;
    if (condition->kind == CONDITION_TEST && condition->op->operand == OPERAND_KEYWORD)
        return !condition->field.path && !condition->field.column->function;
    if (condition->kind == CONDITION_TEST)
        return is_among(" = <> > >= < <= ", condition->op->sql) &&
               compares_safely(&condition->field);

    for (const struct condition *child = condition->children; child; child = child->next)
        if (!condition_is_leakproof(child))
            return false;
    return true;
}

bool node_needs_barrier(const struct node *node)
{
    if (!table_may_hide_rows(node->table))
        return false;

    for (const struct node *child = node->children; child; child = child->next)
        if ((child->selects_parent || node->grouped) && !embed_is_leakproof(child))
            return true;
    for (const struct condition *each = node->conditions; each; each = each->next)
        if (!condition_is_leakproof(each))
            return true;

    /* A parallel plan may sort before it joins. Other outputs are computed after the page's limit.
     */
    for (const struct ordering *each = node->order; each && !node->grouped; each = each->next)
        if (!compares_safely(&each->field))
            return true;
    for (const struct output *each = node->outputs; each && node->grouped; each = each->next)
        if (each->kind == OUTPUT_FIELD && (each->cast || !compares_safely(&each->field)))
            return true;
    return false;
}
