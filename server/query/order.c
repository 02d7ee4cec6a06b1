#include "query/order.h"

#include "db/types.h"
#include "query/lookup.h"

static bool same_path(const struct json_step *a, const struct json_step *b)
{
    for (; a && b; a = a->next, b = b->next) {
        bool same_key = a->key && b->key ? strcmp(a->key, b->key) == 0 : a->key == b->key;
        if (!same_key || a->index != b->index || a->as_text != b->as_text)
            return false;
    }
    return !a && !b;
}

/* By its name in the result, as in `order=count.desc`, or as the column that it groups by. */
static bool names_output(const struct ordering *ordering, const struct node *node,
                         const struct output *output)
{
    const struct field *field = &ordering->field;
    if (!ordering->embed_name && !field->path && strcmp(output->label, field->name) == 0)
        return true;
    const struct node *owner =
        ordering->embed_name ? node_find_embed(node, ordering->embed_name) : node;
    return output->kind == OUTPUT_FIELD && !output->aggregate && output->field.owner == owner &&
           strcmp(output->field.name, field->name) == 0 &&
           same_path(output->field.path, field->path);
}

static bool bind_to_output(struct query *query, const struct node *node, struct ordering *ordering)
{
    for (const struct output *output = node->outputs; output; output = output->next) {
        ordering->position++;
        if (names_output(ordering, node, output))
            return true;
    }
    return error_set(query->err, ERR_BAD_QUERY, "order by a selected column or aggregate",
                     "a result with aggregates cannot be ordered by \"%s\"", ordering->field.name);
}

static bool is_within(const struct node *node, const struct node *outer)
{
    while (node && node != outer)
        node = node->parent;
    return node;
}

/* The field of `owner`, or of a spread below it, that one of `outputs` shows as `label`. */
static const struct field *find_alias(const struct output *outputs, const struct node *owner,
                                      const char *label)
{
    for (const struct output *output = outputs; output; output = output->next)
        if (output->kind == OUTPUT_FIELD && !output->cast && !output->aggregate &&
            strcmp(output->label, label) == 0 && is_within(output->field.owner, owner))
            return &output->field;
    return NULL;
}

/* A name that is no column of `owner` may be the alias of one of its outputs. */
static bool bind_to_field(struct query *query, const struct node *node, const struct node *owner,
                          struct field *field)
{
    const struct output *outputs = owner->spread ? node->outputs : owner->outputs;
    const struct field *aliased = field->path || table_find_column(owner->table, field->name)
                                      ? NULL
                                      : find_alias(outputs, owner, field->name);
    if (!aliased)
        return lookup_field(query, owner, field);

    *field = *aliased;
    for (const struct node *embed = field->owner; embed != node; embed = embed->parent)
        ((struct node *)embed)->selects_parent = true;
    return true;
}

static bool bind_to_embed(struct query *query, const struct node *node, struct ordering *ordering)
{
    struct node *embed = query_require_embed(query, node, ordering->embed_name);
    if (!embed)
        return false;
    if (!embed->relationship.to_one) {
        query->postgrest_code = "PGRST118";
        return error_set(query->err, ERR_BAD_QUERY,
                         "to order the embedded rows themselves, use name.order=column",
                         "cannot order by \"%s\", which can have many rows for each parent",
                         embed->label);
    }
    embed->selects_parent = true;
    return bind_to_field(query, node, embed, &ordering->field);
}

static bool bind_ordering(struct query *query, const struct node *node, struct ordering *ordering)
{
    if (node->grouped)
        return bind_to_output(query, node, ordering);
    if (ordering->embed_name)
        return bind_to_embed(query, node, ordering);
    return bind_to_field(query, node, node, &ordering->field);
}

bool order_bind(struct query *query, struct node *node)
{
    for (struct ordering *ordering = node->order; ordering; ordering = ordering->next)
        if (!bind_ordering(query, node, ordering))
            return false;
    return true;
}

/* Appends an ascending term for `column` or for `position`, unless the order has it. */
static void break_ties(struct query *query, struct node *node, const struct column *column,
                       int position)
{
    struct ordering **tail = &node->order;
    for (; *tail; tail = &(*tail)->next) {
        const struct field *field = &(*tail)->field;
        if (column ? field->column == column && field->owner == node && !field->path
                   : (*tail)->position == position)
            return;
    }
    *tail = ARENA_NEW(&query->arena, struct ordering, 1);
    **tail = (struct ordering){.field = {.column = column, .owner = node}, .position = position};
}

static void break_ties_by_groups(struct query *query, struct node *node)
{
    int position = 1;
    for (const struct output *output = node->outputs; output; output = output->next, position++)
        if (!output->aggregate)
            break_ties(query, node, NULL, position);
}

static bool is_surely_sortable(const struct column *column)
{
    return column->type == TYPE_UUID || strchr("BDENST", column->category);
}

static void break_ties_by_columns(struct query *query, struct node *node)
{
    const struct table *table = node->table;
    bool keeps_own_order =
        !node->order &&
        (table->function || (table->view_sql && strstr(table->view_sql, "ORDER BY")));
    for (size_t i = 0; i < table->column_count && !keeps_own_order; i++)
        if (query_may_read(query, &table->columns[i]) && is_surely_sortable(&table->columns[i]))
            break_ties(query, node, &table->columns[i], 0);
}

void order_complete(struct query *query, struct node *node)
{
    const struct column_list *key = &node->table->key;
    if (node->relationship.to_one)
        return;
    if (node->grouped)
        break_ties_by_groups(query, node);
    else if (!may_read_key(query, node->table))
        break_ties_by_columns(query, node);
    else
        for (size_t i = 0; i < key->count; i++)
            break_ties(query, node, key->items[i], 0);
}
