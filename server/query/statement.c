#include "query/statement.h"

#include "query/bind.h"
#include "query/key.h"
#include "query/lookup.h"
#include "query/mutation.h"
#include "query/parse.h"
#include "query/reach.h"
#include "query/select.h"

#include <limits.h>

/* A write of more rows is announced as a change to its whole table. */
enum { MAX_ANNOUNCED_KEYS = 100000 };

static bool check_arguments(struct query *query, enum action action)
{
    if (query->on_conflict && action != ACTION_INSERT)
        return error_set(query->err, ERR_BAD_QUERY, "upsert with POST",
                         "on_conflict applies only to an insert");
    if (query->columns && action != ACTION_INSERT && action != ACTION_UPDATE)
        return error_set(query->err, ERR_BAD_QUERY, "use select to choose the result's columns",
                         "columns applies only to an insert or an update");
    return true;
}

static void add_shown(struct sql *sql, const struct request *request)
{
    const char *doc = request->strips_nulls ? "pg_catalog.json_strip_nulls(doc)" : "doc";
    const char *items =
        arena_printf(&sql->query->arena, "pg_catalog.string_agg(%s::text, ',')", doc);
    sql_printf(sql,
               request->singular
                   ? "(SELECT pg_catalog.count(*), %s FROM ("
                   : "(SELECT pg_catalog.count(*), pg_catalog.concat('[', %s, ']') FROM (",
               items);
    select_add_rows(sql, sql->query->root);
    sql_add(sql, ") s(doc)) shown");
}

/* Reads */

static bool narrow_to_range(struct query *query, const struct request *request)
{
    struct node *root = query->root;
    long end = root->limit == NO_LIMIT ? LONG_MAX : root->offset + root->limit;
    end = request->range_end < end ? request->range_end : end;
    root->offset = request->range_start > root->offset ? request->range_start : root->offset;
    if (end <= root->offset && root->limit != 0) {
        query->postgrest_code = "PGRST103";
        return error_set(query->err, ERR_BAD_QUERY,
                         "the Range must not end before it starts, and must overlap any limit and "
                         "offset",
                         "requested range not satisfiable");
    }
    if (end != LONG_MAX && root->limit != 0)
        root->limit = end - root->offset;
    return true;
}

/* Without a body no row is built, so the limits on results do not apply. */
static void add_read(struct sql *sql, const struct request *request)
{
    const struct node *root = sql->query->root;
    bool one_count = request->counts && root->limit == NO_LIMIT && !root->offset;
    sql_add(sql, "SELECT shown.*, ");
    if (one_count)
        sql_add(sql, "shown.count");
    else if (request->counts)
        select_add_total_count(sql, root);
    else
        sql_add(sql, "NULL");
    sql_add(sql, " FROM ");
    if (request->returns_rows) {
        add_shown(sql, request);
    } else {
        sql_add(sql, "(SELECT ");
        select_add_page_count(sql, root);
        sql_add(sql, " AS count, NULL OFFSET 0) shown");
    }
}

static bool compile_read(struct sql *sql, const struct request *request)
{
    query_select_all(sql->query);
    if (!narrow_to_range(sql->query, request) || !query_bind(sql->query))
        return false;
    add_read(sql, request);
    return true;
}

/* Writes */

/* A key can be NULL when a migration has dropped the constraint since the catalog was loaded. */
static void add_keys(struct sql *sql, const struct mutation *mutation, const char *which)
{
    if (mutation->returns_keys)
        sql_printf(sql,
                   ", CASE WHEN pg_catalog.count(*) OPERATOR(pg_catalog.<=) %d"
                   " AND pg_catalog.count(key) OPERATOR(pg_catalog.=) pg_catalog.count(*)"
                   " THEN coalesce(pg_catalog.json_agg(key) FILTER (WHERE %s), '[]') END",
                   MAX_ANNOUNCED_KEYS, which);
    else
        sql_add(sql, ", NULL");
}

/* The aggregates finish the write first, so the transaction has its id by the time it is asked. */
static void add_tally(struct sql *sql, const struct mutation *mutation)
{
    sql_add(sql, "(SELECT pg_catalog.count(*), pg_catalog.pg_current_xact_id_if_assigned(),"
                 " pg_catalog.count(*) FILTER (WHERE existed)");
    add_keys(sql, mutation, "NOT existed");
    add_keys(sql, mutation, "existed");
    sql_add(sql, " FROM (SELECT ");
    if (mutation->returns_keys)
        key_add_text_sql(&sql->text, mutation->table, "t0");
    else
        sql_add(sql, "NULL");
    sql_add(sql, ", ");
    mutation_add_existed(sql, mutation);
    sql_add(sql, " FROM written t0 OFFSET 0) w(key, existed)) tally");
}

static bool compile_write(struct sql *sql, const struct request *request)
{
    struct query *query = sql->query;
    struct node *root = query->root;
    bool ordered = root->order != NULL;
    if (request->returns_rows)
        query_select_all(query);
    struct mutation mutation;
    if (!query_bind(query) || !mutation_bind(&mutation, query, request))
        return false;

    sql_add(sql, "WITH written AS (");
    mutation_add(sql, &mutation);
    sql_add(sql, ") SELECT * FROM ");

    /* The rows come back in the order written, even those that no longer pass an update's filter.
     */
    sql->root_source = "written";
    if (!ordered)
        root->order = NULL;
    if (request->action != ACTION_INSERT)
        root->conditions = NULL;
    if (request->returns_rows)
        add_shown(sql, request);
    else
        sql_add(sql, "(SELECT pg_catalog.count(*), NULL FROM written) shown");
    sql_add(sql, ", ");
    add_tally(sql, &mutation);
    return true;
}

static void add_rules(struct statement *statement, const struct table *table)
{
    struct rules rules = reach_rules(statement->query.catalog, table);
    statement->fresh_plans |= rules.fold_identity;
    statement->traps_errors |=
        reach_traps_errors(statement->query.catalog, table, statement->query.role_index);
    statement->sets_settings |=
        reach_sets_settings(statement->query.catalog, table, statement->query.role_index);
    version_check_add(&statement->check, rules.versions);
}

static void add_rules_below(struct statement *statement, const struct node *node)
{
    for (const struct node *embed = node->children; embed; embed = embed->next) {
        add_rules(statement, embed->table);
        if (node_junction(embed))
            add_rules(statement, node_junction(embed));
        add_rules_below(statement, embed);
    }
}

void statement_release(struct statement *statement)
{
    version_check_fini(&statement->check);
    arena_fini(&statement->query.arena);
}

bool statement_compile(struct statement *statement, const struct request *request)
{
    struct query *query = &statement->query;
    if (!catalog_check_role(query->catalog, query->role_index, query->err) ||
        !query_parse(query, request->table, request->arguments, request->argument_count) ||
        !lookup_root(query, request->schema) || !check_arguments(query, request->action))
        return false;

    struct sql sql = {.query = query};
    if (request->action == ACTION_READ ? compile_read(&sql, request) : compile_write(&sql, request))
        statement->sql = sql_take(&sql, &query->arena);
    if (statement->sql) {
        statement->params =
            arena_copy(&query->arena, sql.params.items, sql.params.count * sizeof(const char *));
        statement->param_count = (int)sql.params.count;
        /* Through triggers, cascades, defaults and constraints, a write can run any function. */
        statement->fresh_plans = request->action != ACTION_READ;
        add_rules(statement, query->root->table);
        add_rules_below(statement, query->root);
    }
    sql_fini(&sql);
    return statement->sql != NULL;
}
