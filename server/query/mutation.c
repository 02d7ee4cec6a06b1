#include "query/mutation.h"

#include "base/quote.h"
#include "query/barrier.h"
#include "query/lookup.h"
#include "query/qualify.h"
#include "query/where.h"

/* Checking */

static bool bind_conflict(struct mutation *mutation, struct query *query)
{
    const struct table *table = mutation->table;
    struct column_list *conflict = &mutation->conflict;
    if (query->on_conflict)
        conflict->items = ARENA_NEW(&query->arena, const struct column *, table->column_count);
    else
        *conflict = *table_write_key(table);
    for (const struct name *name = query->on_conflict; name; name = name->next) {
        const struct column *column = lookup_column(query, table, name->text);
        if (!column)
            return false;
        if (!column_list_has(conflict, column))
            conflict->items[conflict->count++] = column;
    }
    if (!conflict->count)
        return error_set(query->err, ERR_BAD_QUERY, "name a unique column with ?on_conflict=",
                         "%s has no primary key to resolve duplicates by", table->name);
    return require_all_readable(query, table, conflict);
}

/* An update or a delete must say which rows it means, and nothing in it may seem to but not. */
static bool check_aim(struct query *query, const char *verb)
{
    const struct node *root = query->root;
    if (root->limit != NO_LIMIT || root->offset)
        return error_set(query->err, ERR_UNSUPPORTED, "pick the rows with a filter",
                         "limit and offset are not supported in %s", verb);
    for (const struct node *embed = root->children; embed; embed = embed->next)
        if (embed->selects_parent && node_needs_barrier(root))
            return error_set(query->err, ERR_UNSUPPORTED, "filter by the view's own columns",
                             "filtering by an embedding is not supported in %s on a view", verb);
    if (root->conditions)
        return true;
    query->postgrest_code = "21000";
    return error_set(query->err, ERR_BAD_QUERY,
                     "add a filter; to mean every row, use one such as id=not.is.null",
                     "%s requires a WHERE clause", verb);
}

static bool names_row_by(const struct condition *conditions, const struct column *column)
{
    for (const struct condition *test = conditions; test; test = test->next)
        if (test->kind == CONDITION_TEST && test->field.column == column && !test->field.path &&
            !test->negated && !test->quantifier && strcmp(test->op->name, "eq") == 0)
            return true;
    return false;
}

static bool check_put(struct query *query)
{
    const struct node *root = query->root;
    if (root->limit != NO_LIMIT || root->offset) {
        query->postgrest_code = "PGRST114";
        return error_set(query->err, ERR_BAD_QUERY, "leave them out",
                         "limit and offset do not apply to PUT");
    }

    const struct column_list *key = table_write_key(root->table);
    const struct condition *counted = NULL;
    size_t count = 0;
    LL_COUNT(root->conditions, counted, count);
    bool names_row = count && count == key->count && !query->on_conflict;
    for (size_t i = 0; i < key->count; i++)
        names_row &= names_row_by(root->conditions, key->items[i]);
    if (names_row)
        return true;
    query->postgrest_code = "PGRST105";
    return error_set(query->err, ERR_BAD_QUERY,
                     "for any other upsert, POST with Prefer: resolution=merge-duplicates",
                     "PUT takes an eq filter on each column of the primary key, and no other");
}

static bool sets(const struct mutation *mutation, const struct column *column)
{
    const enum source *sources = mutation->payload.sources;
    return sources && sources[column - mutation->table->columns] != SOURCE_NONE;
}

/* RETURNING gives only a row's new key. */
static bool may_change_keys(const struct mutation *mutation)
{
    const struct request *request = mutation->request;
    if (request->action != ACTION_UPDATE && request->resolution != RESOLUTION_MERGE)
        return false;
    for (size_t i = 0; i < mutation->table->key.count; i++) {
        const struct column *column = mutation->table->key.items[i];
        if ((sets(mutation, column) || column->generated) &&
            !column_list_has(&mutation->conflict, column))
            return true;
    }
    return false;
}

/*
 * Returning a column brings in the SELECT policies, which could refuse the write. A filter, a
 * conflict target or the client's own wish for rows has brought them in already.
 */
static bool may_return_columns(const struct mutation *mutation, const struct query *query)
{
    const struct request *request = mutation->request;
    return !table_has_policies_for(mutation->table, query->role_index) ||
           request->action != ACTION_INSERT || request->resolution != RESOLUTION_FAIL ||
           request->returns_rows || request->returns_key;
}

static bool bind_action(struct mutation *mutation, struct query *query)
{
    const struct request *request = mutation->request;
    if (request->action == ACTION_DELETE)
        return check_aim(query, "DELETE");
    if ((request->is_put && !check_put(query)) || !payload_read(&mutation->payload, query, request))
        return false;
    if (request->action == ACTION_INSERT)
        return request->resolution == RESOLUTION_FAIL || bind_conflict(mutation, query);
    if (mutation->payload.row_count > 1)
        return error_set(query->err, ERR_BAD_MESSAGE, "to set different values, upsert with POST",
                         "an update takes one object, not an array of several");
    return check_aim(query, "UPDATE");
}

bool mutation_bind(struct mutation *mutation, struct query *query, const struct request *request)
{
    *mutation = (struct mutation){.request = request, .table = query->root->table};
    if (!bind_action(mutation, query))
        return false;
    mutation->returns_keys = may_read_key(query, mutation->table) &&
                             may_return_columns(mutation, query) && !may_change_keys(mutation);
    mutation->returns_location =
        request->returns_key && may_read_columns(query, table_write_key(mutation->table));
    return true;
}

/* Writing */

typedef void column_writer(struct sql *sql, const struct column *column, enum source source);

/* Writes `lead` and a list, or nothing if no column is set; says which. */
static bool add_each(struct sql *sql, const struct mutation *mutation, bool defaults_too,
                     const char *lead, column_writer *add_column)
{
    bool any = false;
    for (size_t i = 0; i < mutation->table->column_count; i++) {
        enum source source = mutation->payload.sources[i];
        if (source == SOURCE_NONE || (source == SOURCE_DEFAULT && !defaults_too))
            continue;
        sql_add(sql, any ? ", " : lead);
        add_column(sql, &mutation->table->columns[i], source);
        any = true;
    }
    return any;
}

static void add_name(struct sql *sql, const struct column *column, enum source source)
{
    (void)source;
    quote_identifier(&sql->text, column->name);
}

/* With no length or domain: assignment applies those, and refuses where a cast would cut. */
static void add_definition(struct sql *sql, const struct column *column, enum source source)
{
    add_name(sql, column, source);
    sql_printf(sql, " %s", column->representation.from_json ? "json" : column->type_sql);
}

static void add_sent_value(struct sql *sql, const struct column *column)
{
    const struct function *from_json = column->representation.from_json;
    if (from_json)
        sql_printf(sql, "%s(", from_json->sql_name);
    sql_add_column(sql, 'b', 0, column);
    sql_add(sql, from_json ? ")" : "");
}

static void add_value(struct sql *sql, const struct column *column, enum source source)
{
    if (source == SOURCE_DEFAULT) {
        sql_add(sql, "DEFAULT");
    } else if (source == SOURCE_BODY_OR_DEFAULT && column->default_sql) {
        sql_add(sql, "CASE WHEN sent.doc" BUILT_IN("->"));
        quote_literal(&sql->text, column->name);
        sql_printf(sql, " IS NULL THEN %s::%s ELSE ",
                   qualify_default(&sql->query->arena, column, "sent.doc"), column->type_sql);
        add_sent_value(sql, column);
        sql_add(sql, " END");
    } else {
        add_sent_value(sql, column);
    }
}

static void add_assignment(struct sql *sql, const struct column *column, enum source source)
{
    add_name(sql, column, source);
    sql_add(sql, " = ");
    add_value(sql, column, source);
}

static void add_merge(struct sql *sql, const struct column *column, enum source source)
{
    add_name(sql, column, source);
    sql_add(sql, " = excluded.");
    add_name(sql, column, source);
}

/* Each of the body's rows, as JSON in sent.doc and as typed columns in b0. */
static void add_from_body(struct sql *sql, const struct mutation *mutation)
{
    const struct payload *payload = &mutation->payload;
    bool several = payload->is_array && mutation->request->action == ACTION_INSERT;
    sql_add(sql, several ? " FROM pg_catalog.json_array_elements(" : " FROM (SELECT ");
    sql_add_param(sql, payload->json);
    sql_printf(sql, "::json%s) sent(doc)", payload->is_array && !several ? BUILT_IN("->") "0" : "");
    if (add_each(sql, mutation, false, ", pg_catalog.json_to_record(sent.doc) b0(", add_definition))
        sql_add(sql, ")");
}

static void add_on_conflict(struct sql *sql, const struct mutation *mutation)
{
    for (size_t i = 0; i < mutation->conflict.count; i++) {
        sql_add(sql, i ? ", " : " ON CONFLICT (");
        quote_identifier(&sql->text, mutation->conflict.items[i]->name);
    }
    if (mutation->request->resolution != RESOLUTION_MERGE ||
        !add_each(sql, mutation, true, ") DO UPDATE SET ", add_merge))
        sql_add(sql, ") DO NOTHING");
}

static void add_insert(struct sql *sql, const struct mutation *mutation)
{
    sql_printf(sql, "INSERT INTO %s AS t0", mutation->table->sql_name);
    if (add_each(sql, mutation, false, " (", add_name))
        sql_add(sql, ")");
    sql_add(sql, " SELECT");
    add_each(sql, mutation, false, " ", add_value);
    add_from_body(sql, mutation);
    if (mutation->conflict.count)
        add_on_conflict(sql, mutation);
}

static void add_update(struct sql *sql, const struct mutation *mutation)
{
    sql_printf(sql, "UPDATE %s t0", mutation->table->sql_name);
    add_each(sql, mutation, true, " SET ", add_assignment);
    add_from_body(sql, mutation);
    where_add_for_write(sql, sql->query->root);
}

static void add_returned(struct sql *sql, const struct mutation *mutation)
{
    const struct table *table = mutation->table;
    if (mutation->request->returns_rows) {
        sql_add_readable_columns(sql, sql->query->root);
        return;
    }
    sql_add(sql, "1");
    for (const struct column *column = table->columns;
         column < table->columns + table->column_count; column++) {
        if (column_list_has(&mutation->conflict, column) ||
            ((mutation->returns_keys || mutation->returns_location) &&
             column_list_has(table_write_key(table), column))) {
            sql_add(sql, ", ");
            sql_add_column(sql, 't', 0, column);
        }
    }
}

static bool is_empty_update(const struct mutation *mutation)
{
    if (mutation->request->action != ACTION_UPDATE)
        return false;
    for (size_t i = 0; i < mutation->table->column_count; i++)
        if (mutation->payload.row_count && sets(mutation, &mutation->table->columns[i]))
            return false;
    return true;
}

/* It changes no row, but PostgreSQL still sees the body, and refuses one that is not JSON. */
static void add_empty_update(struct sql *sql, const struct mutation *mutation)
{
    sql_add(sql, "SELECT ");
    add_returned(sql, mutation);
    add_from_body(sql, mutation);
    sql_printf(sql, ", %s t0 WHERE false", mutation->table->sql_name);
}

void mutation_add(struct sql *sql, const struct mutation *mutation)
{
    if (is_empty_update(mutation)) {
        add_empty_update(sql, mutation);
        return;
    }
    if (mutation->request->action == ACTION_INSERT) {
        add_insert(sql, mutation);
    } else if (mutation->request->action == ACTION_UPDATE) {
        add_update(sql, mutation);
    } else {
        sql_printf(sql, "DELETE FROM %s t0", mutation->table->sql_name);
        where_add_for_write(sql, sql->query->root);
    }
    sql_add(sql, " RETURNING ");
    add_returned(sql, mutation);
}

/* The rest of a statement sees the table as it was before the statement's own write. */
void mutation_add_existed(struct sql *sql, const struct mutation *mutation)
{
    if (mutation->request->resolution != RESOLUTION_MERGE) {
        sql_add(sql, "false");
        return;
    }
    sql_printf(sql, "EXISTS (SELECT FROM %s o0", mutation->table->sql_name);
    for (size_t i = 0; i < mutation->conflict.count; i++) {
        sql_add(sql, i ? " AND " : " WHERE ");
        sql_add_equality(sql, (struct sql_column){'o', 0, mutation->conflict.items[i]},
                         (struct sql_column){'t', 0, mutation->conflict.items[i]});
    }
    sql_add(sql, ")");
}
