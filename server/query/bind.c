#include "query/bind.h"

#include "query/call.h"
#include "query/lookup.h"
#include "query/order.h"
#include "query/parse.h"
#include "query/relationship.h"

/* PostgreSQL's own limits: it would cut a longer name short, and refuse a wider row. */
enum { MAX_LABEL_BYTES = 63, MAX_ROW_VALUES = 1600 };

static bool bind_node(struct query *query, struct node *node);

/* Conditions */

/* Patterns and searches are not values of the column's type. */
static bool takes_represented_value(const struct condition *test)
{
    return !test->field.path && (test->op->operand == OPERAND_LIST ||
                                 (test->op->operand == OPERAND_VALUE && test->op->sql[0] != '~'));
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

    const struct column *column = test->field.column;
    const struct function *from_text = column->representation.from_text;
    if (from_text && !query->ignores_representations && takes_represented_value(test))
        test->from_text = query_use(query, from_text);
    test->reads_clock = text_names_a_moving_time(test->value, column->type_sql, column->category);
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

/* For each output of a to-many embedding, one that holds the array of its values. */
static struct output *arrays_of(struct query *query, struct node *embed)
{
    struct output *arrays = NULL, **tail = &arrays;
    for (const struct output *item = embed->outputs; item; item = item->next) {
        *tail = ARENA_NEW(&query->arena, struct output, 1);
        **tail = (struct output){
            .kind = OUTPUT_EMBED, .label = item->label, .embed = embed, .item = item};
        tail = &(*tail)->next;
    }
    return arrays;
}

/* A spread's outputs become its parent's; an embedding that selects nothing only filters. */
static void flatten_embeds(struct query *query, struct node *node)
{
    for (struct output **link = &node->outputs; *link;) {
        struct node *embed = (*link)->embed;
        struct output *rest = (*link)->next;
        if (embed && (embed->spread || !embed->outputs)) {
            splice(link, embed->relationship.to_one ? embed->outputs : arrays_of(query, embed));
            embed->outputs = NULL;
        }
        while (*link != rest)
            link = &(*link)->next;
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

static bool has_representations(const struct query *query, const struct table *table)
{
    if (query->ignores_representations ||
        (table->function && table->function->result_kind != RESULT_ROW))
        return false;
    for (size_t i = 0; i < table->column_count; i++)
        if (table->columns[i].representation.to_json)
            return true;
    return false;
}

static void bind_representations(struct query *query, struct node *node)
{
    for (struct output *output = node->outputs; output; output = output->next) {
        if (output->kind != OUTPUT_FIELD || output->field.path || output->aggregate)
            continue;
        const struct function *to_json = output->field.column->representation.to_json;
        if (to_json && !query->ignores_representations)
            output->to_json = query_use(query, to_json);
    }
}

static bool bind_outputs(struct query *query, struct node *node)
{
    for (struct output *output = node->outputs; output; output = output->next)
        if (!bind_output(query, node, output))
            return false;
    flatten_embeds(query, node);

    bool aggregates = false;
    for (const struct output *output = node->outputs; output; output = output->next)
        aggregates |= output->aggregate != NULL;
    if (aggregates && node->spread && !node->relationship.to_one)
        return error_set(query->err, ERR_UNSUPPORTED, "leave out the dots",
                         "aggregates in the to-many spread \"%s\" are not supported", node->name);
    node->grouped = aggregates && !node->spread;

    if (node->grouped || node->spread || (query->as_csv && !node->parent) ||
        has_representations(query, node->table))
        expand_star(query, node);
    bind_representations(query, node);

    const struct output *counted = NULL;
    int count = 0;
    LL_COUNT(node->outputs, counted, count);
    return count <= MAX_ROW_VALUES ||
           error_set(query->err, ERR_BAD_QUERY, "select fewer columns",
                     "a row of the result would have more than %d values", MAX_ROW_VALUES);
}

/* Embeddings */

/* A function's rows need no grant on the table whose type they have. */
static bool require_hop_readable(struct query *query, const struct table *source,
                                 const struct hop *hop)
{
    return !hop->key ||
           ((source->function || require_all_readable(query, source, hop_source_columns(hop))) &&
            require_all_readable(query, hop_target(hop), hop_target_columns(hop)));
}

static bool bind_embed(struct query *query, struct node *embed)
{
    const struct relationship *relationship = &embed->relationship;
    if (!relationship_find(query, embed))
        return false;

    const struct table *parent = embed->parent->table, *junction = node_junction(embed);
    if (!require_hop_readable(query, parent, &relationship->to_junction) ||
        !require_hop_readable(query, junction ? junction : parent, &relationship->to_target))
        return false;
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

bool query_open(struct query *query, const struct request *request)
{
    if (!catalog_check_role(query->catalog, query->role_index, query->err) ||
        !parse_check_encoding(query, request))
        return false;
    if (request_is_call(request))
        return call_open(query, request);
    return query_parse(query, request->table, request->arguments, request->argument_count) &&
           lookup_root(query, request->schema);
}

bool query_bind(struct query *query)
{
    return bind_node(query, query->root);
}
