#include "query/where.h"

#include "base/quote.h"
#include "db/types.h"
#include "query/barrier.h"
#include "query/call.h"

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

/*
 * The planner tries an operator on a column's statistics, which hold hidden rows' values, and finds
 * them through any subquery. It has none for an expression.
 */
static void add_operand(struct sql *sql, const struct condition *test)
{
    const struct node *node = test->field.owner;
    bool hides_statistics = table_may_hide_rows(node->table) && !condition_is_leakproof(test);
    if (hides_statistics) {
        sql_add(sql, "coalesce(");
        where_add_field(sql, node, &test->field);
        sql_add(sql, ", ");
    }
    where_add_field(sql, node, &test->field);
    sql_add(sql, hides_statistics ? ")" : "");
}

static void add_search(struct sql *sql, const struct condition *test)
{
    bool is_vector = test->field.column->type == TYPE_TSVECTOR && !test->field.path;
    if (!is_vector)
        begin_search_call(sql, "to_tsvector", test->language);
    add_operand(sql, test);
    sql_add(sql, is_vector ? BUILT_IN("@@") : ")" BUILT_IN("@@"));
    begin_search_call(sql, test->op->sql, test->language);
    sql_add_param(sql, test->value);
    sql_add(sql, ")");
}

static void add_filter_value(struct sql *sql, const struct condition *test)
{
    if (!test->from_text) {
        sql_add_param(sql, test->value);
        return;
    }

    const char *function = test->from_text->sql_name, *type = test->field.column->type_sql;
    if (test->quantifier) {
        sql_printf(sql, "ARRAY(SELECT %s(v)::%s FROM pg_catalog.unnest(", function, type);
        sql_add_param(sql, test->value);
        sql_add(sql, "::text[]) v)");
    } else {
        sql_printf(sql, "%s(", function);
        sql_add_param(sql, test->value);
        sql_printf(sql, "::text)::%s", type);
    }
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
    add_filter_value(sql, test);
    operator_end(&sql->text, own, test->quantifier);
    /* The operators of composite types take any record, so they tell PostgreSQL nothing. */
    if (column->category == 'C' && !test->field.path && !own)
        sql_printf(sql, "::%s%s", column->type_sql, test->quantifier ? "[]" : "");
    sql_add(sql, test->quantifier ? ")" : "");
}

static void add_comparison(struct sql *sql, const struct condition *test)
{
    add_operand(sql, test);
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
        /* An offset also keeps the planner from a join, which could reorder a function's rows. */
        if (embed->offset || embed->parent->table->function)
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

static void add_leakproof_conditions(struct sql *sql, const struct node *node)
{
    for (const struct condition *each = node->conditions; each; each = each->next) {
        if (condition_is_leakproof(each)) {
            sql_add(sql, " AND ");
            add_condition(sql, each);
        }
    }
}

static void add_source(struct sql *sql, const struct node *node)
{
    if (node->table->function)
        call_add_rows(sql, node);
    else
        sql_add(sql, node->table->sql_name);
}

static void add_tie_to_parent(struct sql *sql, const struct node *node)
{
    if (node->relationship.to_target.key)
        sql_add_target_join(sql, node);
    else
        sql_add(sql, "true");
}

/* See barrier.h. Outside, the leakproof conditions are applied again, which changes nothing. */
static void add_barrier(struct sql *sql, const struct node *node)
{
    sql_add(sql, "(SELECT ");
    sql_add_readable_columns(sql, node);
    sql_add(sql, " FROM ");
    add_source(sql, node);
    sql_printf(sql, " t%d WHERE ", node->depth);
    if (node_junction(node))
        sql_add(sql, "true");
    else
        add_tie_to_parent(sql, node);
    add_leakproof_conditions(sql, node);
    sql_add(sql, " OFFSET 0)");
}

static void add_tested_columns(struct sql *sql, const struct condition *conditions)
{
    for (const struct condition *each = conditions; each; each = each->next) {
        if (each->kind == CONDITION_TEST && each->field.column->function) {
            sql_add(sql, ", t0.*");
        } else if (each->kind == CONDITION_TEST) {
            sql_add(sql, ", ");
            sql_add_column(sql, 't', 0, each->field.column);
        }
        add_tested_columns(sql, each->children);
    }
}

static void add_tested_values(struct sql *sql, const struct node *root)
{
    sql_add(sql, "ROW(0");
    add_tested_columns(sql, root->conditions);
    sql_add(sql, ")::text");
}

/* A write's target cannot be a subquery. It takes the rows whose values passed behind the barrier.
 */
void where_add_for_write(struct sql *sql, const struct node *root)
{
    sql_add(sql, " WHERE true");
    if (!node_needs_barrier(root)) {
        where_add_conditions(sql, root->conditions);
        return;
    }

    add_leakproof_conditions(sql, root);
    sql_add(sql, " AND ");
    add_tested_values(sql, root);
    sql_add(sql, BUILT_IN("=") "ANY (SELECT ");
    add_tested_values(sql, root);
    where_add_from(sql, root);
    sql_add(sql, ")");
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
    sql_add(sql, " FROM ");
    if (!node->parent && sql->root_source)
        sql_add(sql, sql->root_source);
    else if (node_needs_barrier(node))
        add_barrier(sql, node);
    else
        add_source(sql, node);
    sql_printf(sql, " t%d", node->depth);
    if (junction) {
        sql_printf(sql, " JOIN %s j%d ON ", junction->sql_name, node->depth);
        sql_add_junction_join(sql, node);
    }
    sql_add(sql, " WHERE ");
    add_tie_to_parent(sql, node);
    where_add_filters(sql, node);
}
