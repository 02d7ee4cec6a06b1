#include "query/used_columns.h"

static column_set of_field(const struct node *node, const struct field *field)
{
    return field->column && field->owner == node ? column_set_of(node->table, field->column) : 0;
}

static column_set of_conditions(const struct node *node, const struct condition *conditions)
{
    column_set columns = 0;
    for (const struct condition *each = conditions; each; each = each->next)
        columns |= of_field(node, &each->field) | of_conditions(node, each->children);
    return columns;
}

/* Those in the table that the hop leads to, or else in the one that it leaves. */
static column_set of_hop(const struct hop *hop, bool at_target)
{
    bool is_referred_to = hop->forward == at_target;
    const struct table *table = is_referred_to ? hop->key->to : hop->key->from;
    const struct column_list *list =
        is_referred_to ? &hop->key->to_columns : &hop->key->from_columns;

    column_set columns = 0;
    for (size_t i = 0; i < list->count; i++)
        columns |= column_set_of(table, list->items[i]);
    return columns;
}

static column_set of_joins(const struct node *node)
{
    column_set columns = node->parent ? of_hop(&node->relationship.to_target, true) : 0;
    for (const struct node *child = node->children; child; child = child->next) {
        const struct relationship *way = &child->relationship;
        columns |= of_hop(way->to_junction.key ? &way->to_junction : &way->to_target, false);
    }
    return columns;
}

/* A spread moves outputs to the nodes above, and an order may use an embedding's columns. */
struct used_columns used_columns_of(const struct query *query, const struct node *node)
{
    /* A computed column or relationship is handed the whole row. */
    if (query->functions || query->root->table->function)
        return (struct used_columns){ALL_COLUMNS, ALL_COLUMNS};

    column_set shown = 0, selecting = of_joins(node) | of_conditions(node, node->conditions);
    for (const struct node *user = node; user; user = user->parent) {
        for (const struct ordering *each = user->order; each; each = each->next)
            selecting |= of_field(node, &each->field);

        for (const struct output *output = user->outputs; output; output = output->next) {
            if (output->kind == OUTPUT_STAR && user == node)
                shown = ALL_COLUMNS;
            for (const struct output *part = output; part; part = part->item)
                shown |= of_field(node, &part->field);
        }
    }
    return (struct used_columns){shown | selecting, selecting};
}

column_set used_columns_of_junction(const struct node *embed)
{
    return of_hop(&embed->relationship.to_junction, true) |
           of_hop(&embed->relationship.to_target, false);
}
