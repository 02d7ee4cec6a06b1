#include "query/select.h"

#include "base/quote.h"
#include "query/refusal.h"
#include "query/where.h"

static void add_value(struct sql *sql, const struct node *node, const struct output *output);
static void add_guarded_rows(struct sql *sql, const struct node *node, const struct output *item);

/* With an `item`, each row is the value of that one output. */
static void add_unguarded_rows(struct sql *sql, const struct node *node, const struct output *item)
{
    sql_add(sql, "SELECT ");
    if (item) {
        sql_add(sql, "pg_catalog.to_json(");
        add_value(sql, node, item);
        sql_add(sql, ") FROM ");
        select_add_page(sql, node);
        return;
    }

    select_add_row(sql, node);
    sql_add(sql, " FROM ");
    select_add_page(sql, node);
    select_add_shape(sql, node);
}

static void add_embed(struct sql *sql, const struct node *embed, const struct output *item)
{
    bool to_one = embed->relationship.to_one;
    sql_add(sql, to_one ? "(" : "pg_catalog.array_to_json(ARRAY(");
    if (to_one || node_is_total(embed))
        add_unguarded_rows(sql, embed, item);
    else
        add_guarded_rows(sql, embed, item);
    sql_add(sql, to_one ? ")" : "))");
}

static void add_cast(struct sql *sql, const char *type)
{
    if (type)
        sql_printf(sql, "::%s", type);
}

static void add_value(struct sql *sql, const struct node *node, const struct output *output)
{
    bool may_have_own = output->aggregate && output->kind == OUTPUT_FIELD && !output->cast;
    const struct overload *own =
        may_have_own ? sql_find_overload(sql, &output->field, output->aggregate) : NULL;
    if (own)
        sql_printf(sql, "%s(", own->sql);
    else if (output->aggregate)
        sql_printf(sql, "pg_catalog.%s(", output->aggregate);
    if (output->kind == OUTPUT_ROW_COUNT) {
        sql_add(sql, "*");
    } else if (output->kind == OUTPUT_EMBED) {
        where_begin_reach(sql, node, output->embed->parent);
        add_embed(sql, output->embed, output->item);
        where_end_reach(sql, node, output->embed->parent);
    } else if (output->to_json && !node->grouped) {
        where_begin_reach(sql, node, output->field.owner);
        sql_printf(sql, "%s(", output->to_json->sql_name);
        where_add_field(sql, output->field.owner, &output->field);
        sql_add(sql, ")");
        where_end_reach(sql, node, output->field.owner);
    } else {
        where_add_field(sql, node, &output->field);
    }
    add_cast(sql, own ? output->field.column->type_sql : output->cast);
    sql_add(sql, output->aggregate ? ")" : "");
    add_cast(sql, output->aggregate_cast);
}

/* json has no equality, so an embedding is grouped as text and cast back in the shape. */
static void add_grouped_values(struct sql *sql, const struct node *node)
{
    int position = 1;
    for (const struct output *output = node->outputs; output; output = output->next, position++) {
        add_value(sql, node, output);
        sql_printf(sql, "%s AS " GROUPED_COLUMN "%s", output->embed ? "::text" : "", position,
                   output->next ? ", " : "");
    }
}

static void add_group_by(struct sql *sql, const struct node *node)
{
    const char *separator = " GROUP BY ";
    int position = 1;
    for (const struct output *output = node->outputs; output; output = output->next, position++) {
        if (output->aggregate)
            continue;
        sql_printf(sql, "%s%d", separator, position);
        separator = ", ";
    }
}

static void add_unordered(struct sql *sql, const struct node *node)
{
    sql_add(sql, "SELECT ");
    if (node->grouped)
        add_grouped_values(sql, node);
    else
        sql_add_readable_columns(sql, node);
    if (!node->parent && sql->root_columns)
        sql_add(sql, sql->root_columns);
    where_add_from(sql, node);
    if (node->grouped)
        add_group_by(sql, node);
}

static void add_order_by(struct sql *sql, const struct node *node)
{
    for (const struct ordering *ordering = node->order; ordering; ordering = ordering->next) {
        sql_add(sql, ordering == node->order ? " ORDER BY " : ", ");
        if (node->grouped)
            sql_printf(sql, "%d", ordering->position);
        else
            where_add_field(sql, node, &ordering->field);
        sql_add(sql, ordering->descending ? " DESC" : "");
        if (ordering->nulls_first != ordering->descending)
            sql_add(sql, ordering->nulls_first ? " NULLS FIRST" : " NULLS LAST");
    }
}

/* The planner must see the limit to choose an index. The root's pages share one statement. */
static void add_range(struct sql *sql, const struct node *node, long limit)
{
    if (limit != NO_LIMIT)
        sql_printf(sql, " LIMIT %ld", limit);
    if (node->offset && node->parent) {
        sql_printf(sql, " OFFSET %ld", node->offset);
    } else if (node->offset) {
        sql_add(sql, " OFFSET ");
        sql_add_param(sql, arena_printf(&sql->query->arena, "%ld", node->offset));
    }
}

static bool may_pass_row_limit(const struct sql *sql, const struct node *node)
{
    return !node->relationship.to_one && !node_is_total(node) &&
           (node->limit == NO_LIMIT || node->limit > sql->query->settings->max_rows);
}

void select_add_page(struct sql *sql, const struct node *node)
{
    long one_too_many = sql->query->settings->max_rows + 1;
    sql_add(sql, "(");
    add_unordered(sql, node);
    add_order_by(sql, node);
    add_range(sql, node, may_pass_row_limit(sql, node) ? one_too_many : node->limit);
    sql_printf(sql, ") t%d", node->depth);
}

void select_add_row(struct sql *sql, const struct node *node)
{
    const struct function *function = node->table->function;
    bool is_whole = node_is_whole_row(node);
    if (sql->query->as_csv && !node->parent) {
        sql_add(sql, "pg_catalog.to_json(ROW(r0.*)::text)");
    } else if (is_whole && function && function->result_kind != RESULT_ROW) {
        sql_add(sql, "coalesce(pg_catalog.to_json(");
        sql_add_column(sql, 't', node->depth, node->table->columns);
        sql_add(sql, "), 'null')");
    } else {
        sql_printf(sql, "pg_catalog.to_json(%c%d.*)", is_whole ? 't' : 'r', node->depth);
    }
}

static void add_output(struct sql *sql, const struct node *node, const struct output *output,
                       int position)
{
    if (output->kind == OUTPUT_STAR) {
        sql_printf(sql, "t%d.*", node->depth);
        return;
    }
    if (node->grouped && output->to_json && !output->cast)
        sql_printf(sql, "%s(t%d." GROUPED_COLUMN ")", output->to_json->sql_name, node->depth,
                   position);
    else if (node->grouped)
        sql_printf(sql, "t%d." GROUPED_COLUMN "%s", node->depth, position,
                   output->embed ? "::json" : "");
    else
        add_value(sql, node, output);
    sql_add(sql, " AS ");
    quote_identifier(&sql->text, output->label);
}

void select_add_shape(struct sql *sql, const struct node *node)
{
    if (node_is_whole_row(node))
        return;
    sql_add(sql, ", LATERAL (SELECT ");
    int position = 1;
    for (const struct output *output = node->outputs; output; output = output->next, position++) {
        add_output(sql, node, output, position);
        sql_add(sql, output->next ? ", " : "");
    }
    sql_printf(sql, ") r%d", node->depth);
}

/* OFFSET 0 keeps the planner from building each row once to measure it and again to send it. */
static void add_guarded_rows(struct sql *sql, const struct node *node, const struct output *item)
{
    sql_add(sql, "SELECT ");
    refusal_add_guard(&sql->text, sql->query->settings, "g.doc", may_pass_row_limit(sql, node));
    sql_add(sql, " FROM (");
    add_unguarded_rows(sql, node, item);
    sql_add(sql, " OFFSET 0) g(doc)");
}

void select_add_rows(struct sql *sql, const struct node *node)
{
    add_guarded_rows(sql, node, NULL);
}

void select_add_page_count(struct sql *sql, const struct node *node)
{
    sql_add(sql, "(SELECT pg_catalog.count(*) FROM (");
    add_unordered(sql, node);
    add_range(sql, node, node->limit);
    sql_add(sql, ") page)");
}

void select_add_total_count(struct sql *sql, const struct node *node)
{
    sql_add(sql, "(SELECT pg_catalog.count(*) FROM (");
    add_unordered(sql, node);
    sql_add(sql, ") pages)");
}
