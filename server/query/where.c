#include "query/where.h"

#include "base/quote.h"
#include "db/types.h"

static void add_json_path(struct sql *sql, const struct field *field)
{
    bool is_json = field->column->type == TYPE_JSON || field->column->type == TYPE_JSONB;
    sql_add(sql, is_json ? "(" : "(pg_catalog.to_jsonb(");
    sql_add_column(sql, 't', field->owner->depth, field->column);
    sql_add(sql, is_json ? "" : ")");
    for (const struct json_step *step = field->path; step; step = step->next) {
        sql_add(sql, step->as_text ? BUILT_IN("->>") : BUILT_IN("->"));
        if (step->key)
            quote_literal(&sql->text, step->key);
        else
            sql_printf(sql, "%d", step->index);
    }
    sql_add(sql, ")");
}

void where_begin_reach(struct sql *sql, const struct node *node, const struct node *owner)
{
    for (; owner != node; owner = owner->parent)
        sql_add(sql, "(SELECT ");
}

void where_end_reach(struct sql *sql, const struct node *node, const struct node *owner)
{
    for (; owner != node; owner = owner->parent) {
        where_add_from(sql, owner);
        sql_add(sql, owner->offset || !owner->limit ? " LIMIT 0)" : ")");
    }
}

void where_add_field(struct sql *sql, const struct node *node, const struct field *field)
{
    where_begin_reach(sql, node, field->owner);
    if (field->path)
        add_json_path(sql, field);
    else
        sql_add_column(sql, 't', field->owner->depth, field->column);
    where_end_reach(sql, node, field->owner);
}

static void begin_search_call(struct sql *sql, const char *function, const char *language)
{
    sql_printf(sql, "pg_catalog.%s(", function);
    if (language) {
        quote_literal(&sql->text, language);
        sql_add(sql, ", ");
    }
}

static void add_search(struct sql *sql, const struct condition *test)
{
    bool is_vector = test->field.column->type == TYPE_TSVECTOR && !test->field.path;
    if (!is_vector)
        begin_search_call(sql, "to_tsvector", test->language);
    where_add_field(sql, test->field.owner, &test->field);
    sql_add(sql, is_vector ? BUILT_IN("@@") : ")" BUILT_IN("@@"));
    begin_search_call(sql, test->op->sql, test->language);
    sql_add_param(sql, test->value);
    sql_add(sql, ")");
}

/*
 * Follows the left operand. The parameter of a built-in operator stays untyped: PostgreSQL gives it
 * the operator's type, with no length to cut to.
 */
static void add_operation(struct sql *sql, const struct condition *test)
{
    const struct column *column = test->field.column;
    const struct overload *own = sql_find_overload(sql, &test->field, test->op->sql);
    operator_add(&sql->text, column, own, test->op->sql);
    if (test->quantifier)
        sql_printf(sql, "%s (", test->quantifier);
    sql_add_param(sql, test->value);
    operator_end(&sql->text, own, test->quantifier);
    /* The operators of composite types take any record, so they tell PostgreSQL nothing. */
    if (column->category == 'C' && !test->field.path && !own)
        sql_printf(sql, "::%s%s", column->type_sql, test->quantifier ? "[]" : "");
    sql_add(sql, test->quantifier ? ")" : "");
}

static void add_comparison(struct sql *sql, const struct condition *test)
{
    where_add_field(sql, test->field.owner, &test->field);
    if (test->op->operand == OPERAND_KEYWORD)
        sql_printf(sql, " IS %s", test->value);
    else
        add_operation(sql, test);
    /* IS DISTINCT FROM takes no schema for its `=`. The value is never NULL. */
    if (strcmp(test->op->name, "isdistinct") == 0)
        sql_add(sql, " IS NOT TRUE");
}

/* Whether the embedding shows a row. */
static void add_presence(struct sql *sql, const struct node *embed)
{
    if (!embed->limit) {
        sql_add(sql, "false");
    } else if (node_is_total(embed)) {
        sql_add(sql, "true");
    } else {
        sql_add(sql, "EXISTS (SELECT");
        where_add_from(sql, embed);
        if (embed->offset)
            sql_printf(sql, " OFFSET %ld", embed->offset);
        sql_add(sql, ")");
    }
}

static void add_condition(struct sql *sql, const struct condition *condition)
{
    sql_add(sql, condition->negated ? "NOT (" : "(");
    if (condition->kind == CONDITION_PRESENT)
        add_presence(sql, condition->embed);
    else if (condition->kind == CONDITION_TEST && condition->op->operand == OPERAND_SEARCH)
        add_search(sql, condition);
    else if (condition->kind == CONDITION_TEST)
        add_comparison(sql, condition);
    for (const struct condition *child = condition->children; child; child = child->next) {
        add_condition(sql, child);
        if (child->next)
            sql_add(sql, condition->kind == CONDITION_OR ? " OR " : " AND ");
    }
    sql_add(sql, ")");
}

/* PostgreSQL compiles a regular expression at the first row. A bad one must fail without rows. */
static void add_regex_check(struct sql *sql, const struct condition *condition)
{
    if (condition->kind != CONDITION_TEST || condition->op->sql[0] != '~' ||
        condition->op->operand == OPERAND_PATTERN || condition->quantifier)
        return;
    sql_add(sql, " AND (''");
    add_operation(sql, condition);
    sql_add(sql, ") IS NOT NULL");
}

void where_add_conditions(struct sql *sql, const struct condition *conditions)
{
    for (const struct condition *condition = conditions; condition; condition = condition->next) {
        sql_add(sql, " AND ");
        add_condition(sql, condition);
        add_regex_check(sql, condition);
    }
}

void where_add_filters(struct sql *sql, const struct node *node)
{
    where_add_conditions(sql, node->conditions);
    for (const struct node *child = node->children; child; child = child->next) {
        if (child->inner) {
            sql_add(sql, " AND ");
            add_presence(sql, child);
        }
    }
}

void where_add_from(struct sql *sql, const struct node *node)
{
    const struct table *junction = node_junction(node);
    if (sql_is_too_long(sql))
        return;
    bool replaced = !node->parent && sql->root_source;
    sql_printf(sql, " FROM %s t%d", replaced ? sql->root_source : node->table->sql_name,
               node->depth);
    if (junction) {
        sql_printf(sql, " JOIN %s j%d ON ", junction->sql_name, node->depth);
        sql_add_junction_join(sql, node);
    }
    sql_add(sql, " WHERE ");
    if (node->parent)
        sql_add_target_join(sql, node);
    else
        sql_add(sql, "true");
    where_add_filters(sql, node);
}
