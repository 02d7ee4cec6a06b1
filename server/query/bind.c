#include "query/bind.h"

#include "query/lookup.h"
#include "query/order.h"
#include "query/relationship.h"

/* PostgreSQL's own limits: it would cut a longer name short, and refuse a wider row. */
enum { MAX_LABEL_BYTES = 63, MAX_ROW_VALUES = 1600 };

static bool bind_node(struct query *query, struct node *node);

/* Conditions */

static bool names_a_moving_time(const struct condition *test)
{
    static const char *const words[] = {"now", "today", "tomorrow", "yesterday"};
    const struct column *column = test->field.column;
    bool temporal = column->category == 'D' || column->category == 'R' ||
                    (column->category == 'A' && !strstr(column->type_sql, "text"));
    for (size_t i = 0; temporal && i < COUNT_OF(words); i++)
        if (strcasestr(test->value, words[i]))
            return true;
    return false;
}

/* `author=is.null` asks whether the embedding is empty, even if a column has the same name. */
static bool bind_presence(struct node *node, struct condition *test)
{
    if (test->op->operand != OPERAND_KEYWORD || test->field.path || !strstr(test->value, "NULL"))
        return false;
    struct node *embed = node_find_embed(node, test->field.name);
    if (!embed)
        return false;
    embed->selects_parent = true;
    test->kind = CONDITION_PRESENT;
    test->embed = embed;
    test->negated ^= strcmp(test->value, "NULL") == 0;
    return true;
}

static bool bind_test(struct query *query, struct node *node, struct condition *test)
{
    const char *name = test->field.name;
    if (bind_presence(node, test))
        return true;
    if (node_find_embed(node, name) && !table_find_column(node->table, name)) {
        query->postgrest_code = "PGRST120";
        return error_set(query->err, ERR_BAD_QUERY, "filter its rows with name.column=eq.value",
                         "the embedding \"%s\" can only be tested with is.null or not.is.null",
                         name);
    }
    if (!lookup_field(query, node, &test->field))
        return false;
    test->reads_clock = names_a_moving_time(test);
    query->reads_clock |= test->reads_clock;
    return true;
}

static bool bind_conditions(struct query *query, struct node *node, struct condition *conditions)
{
    for (struct condition *condition = conditions; condition; condition = condition->next) {
        bool bound = condition->kind == CONDITION_TEST
                         ? bind_test(query, node, condition)
                         : bind_conditions(query, node, condition->children);
        if (!bound)
            return false;
    }
    return true;
}

/* Outputs */

void query_select_all(struct query *query)
{
    if (query->root->outputs)
        return;
    query->root->outputs = ARENA_NEW(&query->arena, struct output, 1);
    query->root->outputs->kind = OUTPUT_STAR;
}

struct output *output_new(struct query *query, const struct node *node, const struct column *column)
{
    struct output *output = ARENA_NEW(&query->arena, struct output, 1);
    *output = (struct output){
        .kind = OUTPUT_FIELD,
        .label = column->name,
        .field = {.name = column->name, .column = column, .owner = node},
    };
    return output;
}

static const char *default_label(const struct output *output)
{
    if (output->aggregate)
        return output->aggregate;
    const char *label = output->field.name;
    for (const struct json_step *step = output->field.path; step; step = step->next)
        label = step->key ? step->key : label;
    return label;
}

static bool bind_label(struct query *query, struct output *output)
{
    if (!output->label)
        output->label = default_label(output);
    size_t len = strlen(output->label);
    if (len && len <= MAX_LABEL_BYTES)
        return true;
    return error_set(query->err, ERR_BAD_QUERY, "give it an alias, as in select=alias:column",
                     "a name in the result must have 1 to %d bytes: \"%s\"", MAX_LABEL_BYTES,
                     output->label);
}

/* `comments(count)` is an older spelling of `comments(count())` that clients still use. */
static bool is_bare_count(const struct node *node, const struct output *output)
{
    return output->kind == OUTPUT_FIELD && !output->field.path && !output->aggregate &&
           strcmp(output->field.name, "count") == 0 && !table_find_column(node->table, "count");
}

static bool bind_output(struct query *query, struct node *node, struct output *output)
{
    if (output->kind == OUTPUT_STAR) {
        for (size_t i = 0; i < node->table->column_count; i++)
            if (!require_readable(query, node->table, &node->table->columns[i]))
                return false;
        return true;
    }
    if (is_bare_count(node, output)) {
        output->kind = OUTPUT_ROW_COUNT;
        output->aggregate = "count";
        output->aggregate_cast = output->cast;
        output->cast = NULL;
    }
    if (output->kind == OUTPUT_FIELD && !lookup_field(query, node, &output->field))
        return false;
    return bind_label(query, output);
}

/* Puts the list `replacement`, which may be empty, in the place of `*link`. */
static void splice(struct output **link, struct output *replacement)
{
    struct output *rest = (*link)->next;
    for (*link = replacement; *link;)
        link = &(*link)->next;
    *link = rest;
}

/* A spread's outputs become its parent's; an embedding that selects nothing only filters. */
static void flatten_embeds(struct node *node)
{
    for (struct output **link = &node->outputs; *link;) {
        struct node *embed = (*link)->embed;
        if (embed && (embed->spread || !embed->outputs)) {
            splice(link, embed->outputs);
            embed->outputs = NULL;
        } else {
            link = &(*link)->next;
        }
    }
}

static void expand_star(struct query *query, struct node *node)
{
    struct output **link = &node->outputs;
    while (*link && (*link)->kind != OUTPUT_STAR)
        link = &(*link)->next;
    if (!*link)
        return;
    struct output *columns = NULL;
    for (size_t i = node->table->column_count; i-- > 0;) {
        struct output *column = output_new(query, node, &node->table->columns[i]);
        LL_PREPEND(columns, column);
    }
    splice(link, columns);
}

static bool bind_outputs(struct query *query, struct node *node)
{
    for (struct output *output = node->outputs; output; output = output->next)
        if (!bind_output(query, node, output))
            return false;
    flatten_embeds(node);
    for (const struct output *output = node->outputs; output; output = output->next)
        node->grouped |= output->aggregate && !node->spread;
    if (node->grouped || node->spread)
        expand_star(query, node);

    const struct output *counted = NULL;
    int count = 0;
    LL_COUNT(node->outputs, counted, count);
    return count <= MAX_ROW_VALUES ||
           error_set(query->err, ERR_BAD_QUERY, "select fewer columns",
                     "a row of the result would have more than %d values", MAX_ROW_VALUES);
}

/* Embeddings */

static bool require_hop_readable(struct query *query, const struct hop *hop)
{
    return !hop->key || (require_all_readable(query, hop->key->from, &hop->key->from_columns) &&
                         require_all_readable(query, hop->key->to, &hop->key->to_columns));
}

static bool bind_embed(struct query *query, struct node *embed)
{
    const struct relationship *relationship = &embed->relationship;
    if (!relationship_find(query, embed) ||
        !require_hop_readable(query, &relationship->to_junction) ||
        !require_hop_readable(query, &relationship->to_target))
        return false;
    if (embed->spread && !relationship->to_one)
        return error_set(query->err, ERR_UNSUPPORTED, "leave out the dots to get an array of rows",
                         "spreading the to-many embedding \"%s\" is not supported", embed->name);
    embed->selects_parent = embed->inner;
    return bind_node(query, embed);
}

static bool bind_node(struct query *query, struct node *node)
{
    for (struct node *child = node->children; child; child = child->next)
        if (!bind_embed(query, child))
            return false;
    if (!bind_outputs(query, node) || !bind_conditions(query, node, node->conditions) ||
        !order_bind(query, node))
        return false;
    for (const struct node *child = node->children; child; child = child->next)
        if (child->selects_parent && child->grouped && child->offset)
            return error_set(query->err, ERR_UNSUPPORTED, "leave out its offset",
                             "filtering by \"%s\", which has both aggregates and an offset, is not "
                             "supported",
                             child->label);
    order_complete(query, node);
    return true;
}

bool query_bind(struct query *query)
{
    return bind_node(query, query->root);
}
