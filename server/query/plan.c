#include "query/plan.h"

#include "db/types.h"
#include "query/bind.h"
#include "query/key.h"
#include "query/lookup.h"
#include "query/parse.h"
#include "query/partitions.h"
#include "query/policy/reads.h"
#include "query/policy/summary.h"
#include "query/refusal.h"
#include "query/room_plan.h"
#include "query/select.h"
#include "query/sorting.h"
#include "query/totals.h"
#include "query/used_columns.h"
#include "query/where.h"

/* Checking the query */

static bool check_live(struct query *query)
{
    const struct table *table = query->root->table;
    if (query->columns || query->on_conflict)
        return error_set(query->err, ERR_UNSUPPORTED, "use select to choose columns",
                         "%s is for writes, not for live queries",
                         query->columns ? "columns" : "on_conflict");
    if (table->key.count && !may_read_key(query, table))
        return error_set(query->err, ERR_PERMISSION_DENIED,
                         "a live query needs SELECT on the primary key; grant it to the role",
                         "permission denied for table %s", table->name);
    return true;
}

/* Routing relies on a function's promise to write nothing, and to give the same for the same rows.
 */
static bool check_stable(struct query *query, const struct function *function)
{
    return !function->is_volatile || function->represents ||
           error_set(query->err, ERR_UNSUPPORTED,
                     "if it only reads, declare it STABLE; functions are VOLATILE by default",
                     "the function %s is VOLATILE, so it cannot be live", function->name);
}

static bool check_call(struct query *query, const struct function *function)
{
    if (function->result_kind == RESULT_VOID)
        return error_set(query->err, ERR_UNSUPPORTED, "call it over REST",
                         "the function %s returns nothing, so it cannot be live", function->name);
    return check_stable(query, function);
}

static bool collect_functions(struct plan *plan, struct query *query)
{
    const struct used_function *used = NULL;
    LL_COUNT(query->functions, used, plan->function_count);
    const struct function **functions =
        ARENA_NEW(&plan->arena, const struct function *, plan->function_count);
    plan->functions = functions;
    for (used = query->functions; used; used = used->next) {
        if (!check_stable(query, used->function))
            return false;
        *functions++ = used->function;
    }
    return true;
}

static void collect_arguments(struct plan *plan, const struct query *query)
{
    const struct function *function = plan->table->function;
    const char **arguments = ARENA_NEW(&plan->arena, const char *, function->argument_count);
    for (size_t i = 0; i < function->argument_count; i++) {
        const struct argument_value *value = &query->values[i];
        if (value->text && !value->is_json && !query->reads_clock)
            arguments[i] = arena_strdup(&plan->arena, value->text);
    }
    plan->arguments = arguments;
}

static bool is_plain_column(const struct output *output)
{
    return output->kind == OUTPUT_FIELD && !output->label && !output->field.path && !output->cast &&
           !output->aggregate;
}

static bool check_events(struct query *query)
{
    const struct node *root = query->root;
    if (!root->table->key.count)
        return error_set(query->err, ERR_UNSUPPORTED, "subscribe to it as a live query instead",
                         "%s has no primary key, so it has no change events", root->table->name);
    if (root->table->kind == TABLE_HYPERTABLE)
        return error_set(query->err, ERR_UNSUPPORTED, "subscribe to it as a live query instead",
                         "%s is a TimescaleDB hypertable, so it has no change events",
                         root->table->name);
    if (root->table != table_partition_root(root->table))
        return error_set(query->err, ERR_UNSUPPORTED, "listen to its parent, with a filter",
                         "%s is a partition, so it has no change events", root->table->name);
    bool plain = !root->order && root->limit == NO_LIMIT && !root->offset;
    for (const struct output *output = root->outputs; output; output = output->next)
        plain &= output->kind == OUTPUT_STAR || is_plain_column(output);
    return plain || error_set(query->err, ERR_UNSUPPORTED, "use a live query for anything else",
                              "change events take only filters and a list of columns");
}

static bool is_selected(const struct query *query, const struct column *column)
{
    for (const struct output *output = query->root->outputs; output; output = output->next)
        if (output->kind == OUTPUT_STAR ? query_may_read(query, column)
                                        : output->field.column == column)
            return true;
    return column_list_has(&query->root->table->key, column);
}

/* Replaces the outputs by the selected columns and the key's, in the table's order. */
static bool choose_event_columns(struct plan *plan, struct query *query)
{
    struct node *root = query->root;
    for (struct output *output = root->outputs; output; output = output->next)
        if (output->kind == OUTPUT_FIELD &&
            !(lookup_column(query, root->table, output->field.name) &&
              lookup_field(query, root, &output->field)))
            return false;

    struct column_list *chosen = &plan->event_columns;
    chosen->items = ARENA_NEW(&plan->arena, const struct column *, root->table->column_count);
    for (size_t i = 0; i < root->table->column_count; i++)
        if (is_selected(query, &root->table->columns[i]))
            chosen->items[chosen->count++] = &root->table->columns[i];
    root->outputs = NULL;
    for (size_t i = chosen->count; i-- > 0;) {
        struct output *output = output_new(query, root, chosen->items[i]);
        LL_PREPEND(root->outputs, output);
    }
    return true;
}

/* Statements */

/* A function that returns a table's rows may repeat a key or leave it NULL. Diffing copes. */
static void add_key(struct sql *sql, const struct node *root)
{
    if (!root->grouped) {
        const struct table *table = table_row_type(root->table);
        if (table->key.count)
            key_add_text_sql(&sql->text, table, "t0");
        else
            sql_add(sql, "NULL::text");
        return;
    }
    const char *separator = "";
    int position = 1;
    sql_add(sql, "pg_catalog.to_json(ARRAY[");
    for (const struct output *output = root->outputs; output; output = output->next, position++) {
        if (output->aggregate)
            continue;
        sql_printf(sql, "%st0." GROUPED_COLUMN "::text", separator, position);
        separator = ", ";
    }
    sql_add(sql, "]::text[])::text");
}

static void add_key_and_row(struct sql *sql, const struct node *root)
{
    sql_add(sql, "SELECT ");
    add_key(sql, root);
    sql_add(sql, ", ");
    select_add_row(sql, root);
}

static void add_parent_keys(struct sql *sql, const struct plan *plan)
{
    for (size_t i = 0; i < plan->parent_count; i++) {
        sql_add(sql, ", ");
        sql_add_column(sql, 't', 0, plan->parents[i].reference);
        sql_add(sql, "::text");
    }
}

static void add_sort_names(struct sql *sql, const struct plan *plan)
{
    size_t count = plan->totals ? 1 + plan->totals->total_count * PART_COLUMNS
                                : plan->sort_count + plan->parent_count;
    for (size_t i = 0; i < count; i++)
        sql_printf(sql, ", s%zu", i);
}

static void add_full_sql(struct sql *sql, const struct plan *plan, enum plan_use use)
{
    const struct node *root = sql->query->root;
    sql_add(sql, "SELECT key, ");
    refusal_add_guard(&sql->text, sql->query->settings, "doc", false);
    add_sort_names(sql, plan);
    sql_add(sql, " FROM (");
    add_key_and_row(sql, root);
    if (use == PLAN_EVENTS)
        sql_add(sql, ", NULL::text");
    else if (plan->sort_count)
        sorting_add_columns(sql, root);
    else if (plan->totals)
        totals_add_columns(sql, plan->totals);
    add_parent_keys(sql, plan);

    sql_add(sql, " FROM ");
    if (plan->totals)
        totals_add_page(sql, plan->totals);
    else
        select_add_page(sql, root);
    select_add_shape(sql, root);
    sql_add(sql, " OFFSET 0) g(key, doc");
    add_sort_names(sql, plan);
    sql_add(sql, ")");
}

/* Under row security, PostgreSQL lets only leakproof comparisons use an index. */
static bool key_can_be_probed(const struct plan *plan)
{
    const struct table *table = plan->table;
    if (!table_has_policies_for(table, plan->role_index))
        return true;
    for (size_t i = 0; i < table->key.count; i++) {
        const struct column *column = table->key.items[i];
        if (column->type == TYPE_NUMERIC || column->type >= FIRST_USER_OID ||
            column->type == TYPE_JSONB || strchr("AR", column->category))
            return false;
    }
    return true;
}

enum finding { BY_PROBE, BY_SCAN, BY_ADDRESS };

/*
 * One probe per key or address. OFFSET 0 fences it in, so that the filter's indexes cannot compete.
 * Where no probe is possible, all keys share one scan.
 */
static void add_keyed_rows(struct sql *sql, const struct plan *plan, enum finding finding,
                           const char *extra_columns)
{
    const struct table *table = sql->query->root->table;
    int parameter = plan->param_count + 1;
    const char *keys = arena_printf(&sql->query->arena, "$%d::text[]", parameter);
    if (finding == BY_ADDRESS)
        sql_printf(sql, "pg_catalog.unnest($%d::tid[]) k(address)", parameter);
    else if (finding == BY_PROBE)
        key_add_cast_keys_sql(&sql->text, table, keys);
    sql_add(sql, finding == BY_SCAN ? "(SELECT " : ", LATERAL (SELECT ");
    sql_add_readable_columns(sql, sql->query->root);
    sql_printf(sql, "%s FROM %s t0 WHERE ", extra_columns, plan->table->sql_name);
    if (finding == BY_SCAN) {
        sql_add(sql, "EXISTS (SELECT FROM ");
        key_add_cast_keys_sql(&sql->text, table, keys);
        sql_add(sql, " WHERE ");
    }
    if (finding == BY_ADDRESS)
        sql_add(sql, "t0.ctid" BUILT_IN("=") "k.address");
    else
        key_add_equals_cast_sql(&sql->text, table, "t0");
    sql_add(sql, finding == BY_SCAN ? ")" : "");
    pruning_add_sql(&sql->text, table, "t0", parameter + 1);
    sql_add(sql, finding == BY_SCAN ? ") t0" : " OFFSET 0) t0");
}

/* Column grants do not cover them. */
static bool may_read_system_columns(const struct plan *plan)
{
    return role_set_has(plan->table->selectable_by, plan->role_index);
}

static const char *keyed_sql(struct sql *sql, struct plan *plan, enum plan_use use,
                             enum finding finding)
{
    const struct node *root = sql->query->root;
    bool versioned = use == PLAN_EVENTS && may_read_system_columns(plan);
    add_key_and_row(sql, root);
    if (use == PLAN_EVENTS)
        sql_add(sql, versioned ? ", pg_catalog.concat(t0.xmin, t0.ctid)" : ", NULL::text");
    else
        sorting_add_columns(sql, root);
    add_parent_keys(sql, plan);
    sql_add(sql, " FROM ");
    add_keyed_rows(sql, plan, finding, versioned ? ", t0.xmin, t0.ctid" : "");
    select_add_shape(sql, root);
    sql_add(sql, " WHERE true");
    where_add_filters(sql, root);
    return sql_take(sql, &plan->arena);
}

/* Two spellings of one key must not make its row count twice. */
static const char *keyed_totals_sql(struct sql *sql, struct plan *plan, enum finding finding)
{
    struct node *root = sql->query->root;
    for (size_t i = 0; i < root->table->key.count; i++) {
        sql_add(sql, i ? ", " : "(SELECT DISTINCT ON (");
        sql_add_column(sql, 't', 0, root->table->key.items[i]);
    }
    sql_add(sql, ") t0.* FROM ");
    add_keyed_rows(sql, plan, finding, "");
    sql_add(sql, ")");
    sql->root_source = arena_take(&sql->query->arena, &sql->text);
    root->order = NULL;

    sql_add(sql, "SELECT ");
    add_key(sql, root);
    sql_add(sql, ", NULL");
    totals_add_columns(sql, plan->totals);
    sql_add(sql, " FROM ");
    totals_add_page(sql, plan->totals);
    return sql_take(sql, &plan->arena);
}

int plan_keyed_param_count(const struct plan *plan)
{
    return plan->param_count + 1 + pruning_param_count(plan->table);
}

static bool write_statements(struct plan *plan, struct sql *sql, enum plan_use use)
{
    static const struct sort_term row_version = {.kind = SORT_OPAQUE};
    const struct node *root = sql->query->root;
    bool keyed = plan->key_table;
    if (use == PLAN_EVENTS) {
        plan->sort = &row_version;
        plan->sort_count = 1;
    } else if (keyed && !plan->totals) {
        sorting_describe(plan, root);
    }

    add_full_sql(sql, plan, use);
    plan->full_sql = sql_take(sql, &plan->arena);
    plan->params = sql_copy_params(sql, &plan->arena);
    plan->param_count = (int)sql->params.count;
    if (!plan->full_sql || !keyed)
        return plan->full_sql != NULL;

    bool probed = key_can_be_probed(plan);
    if (plan->totals) {
        plan->keyed_sql = keyed_totals_sql(sql, plan, probed ? BY_PROBE : BY_SCAN);
        return plan->keyed_sql != NULL;
    }

    if (!probed && may_read_system_columns(plan) && plan->table->kind == TABLE_PLAIN &&
        plan->table->storage_count == 1)
        plan->addressed_sql = keyed_sql(sql, plan, use, BY_ADDRESS);
    plan->keyed_sql = keyed_sql(sql, plan, use, probed ? BY_PROBE : BY_SCAN);
    plan->ranked_sql = sorting_ranked_sql(plan, root, plan->keyed_sql);
    plan->ranked_addressed_sql = sorting_ranked_sql(plan, root, plan->addressed_sql);
    return plan->keyed_sql != NULL;
}

/* Ends the order at the term that completes the key. False if none does. */
static bool end_order_at_key(struct node *root, const struct column_list *key)
{
    column_set missing = 0;
    for (size_t i = 0; i < key->count; i++) {
        if (key->items[i] >= root->table->columns + COLUMN_SET_BITS - 1)
            return false;
        missing |= column_set_of(root->table, key->items[i]);
    }

    for (struct ordering *ordering = root->order; ordering; ordering = ordering->next) {
        const struct field *field = &ordering->field;
        if (field->owner == root && !field->path && column_list_has(key, field->column))
            missing &= ~column_set_of(root->table, field->column);
        if (!missing) {
            ordering->next = NULL;
            return true;
        }
    }
    return false;
}

/* A view that shows its base's key is from here on written as if that were its own primary key. */
static const struct table *choose_key_table(struct query *query)
{
    struct node *root = query->root;
    if (root->grouped || root->offset)
        return NULL;
    if (root->table->kind != TABLE_VIEW)
        return root->table->key.count ? root->table : NULL;

    const struct keyed_view *view =
        reach_keyed_view(query->catalog, root->table, query->role_index);
    if (!view || table_needs_pruning(view->base))
        return NULL;
    struct table *keyed = arena_copy(&query->arena, root->table, sizeof *keyed);
    keyed->key = view->key;
    if (!may_read_key(query, keyed) || !end_order_at_key(root, &view->key))
        return NULL;

    root->table = keyed;
    return view->base;
}

static void collect_equalities(struct plan *plan, const struct node *root)
{
    struct equalities all = equalities_collect(&plan->arena, root);
    plan->equalities = all.items;
    plan->equality_count = all.count;
    plan->bounds = all.bounds;
    plan->bound_count = all.bound_count;
}

static bool collect_links(struct plan *plan, struct query *query)
{
    struct links all;
    bool collected = links_collect(&all, &plan->arena, query, plan->key_table);
    plan->links = all.items;
    plan->link_count = all.count;
    plan->parents = all.parents;
    plan->parent_count = all.parent_count;
    return collected;
}

static bool compile(struct plan *plan, struct sql *sql, const char *text, enum plan_use use)
{
    struct query *query = sql->query;
    struct request request;
    query->ignores_representations = use == PLAN_EVENTS;
    if (!parse_url(query, text, &request) || !query_open(query, &request) || !check_live(query))
        return false;
    const struct function *function = query->root->table->function;
    if (function && !check_call(query, function))
        return false;

    query_select_all(query);
    if (use == PLAN_EVENTS && !(check_events(query) && choose_event_columns(plan, query)))
        return false;
    if (!query_bind(query) || !collect_functions(plan, query))
        return false;

    plan->table = query->root->table;
    plan->limit = query->root->limit;
    plan->reads_clock = query->reads_clock;
    collect_equalities(plan, query->root);
    if (function)
        collect_arguments(plan, query);
    plan->columns = used_columns_of(query, query->root).all;
    plan->totals = totals_plan_of(plan, query);
    plan->key_table = plan->totals ? plan->table : choose_key_table(query);
    if (plan->key_table)
        plan->joined_filter = joined_filter_of(&plan->arena, query);
    return collect_links(plan, query) && write_statements(plan, sql, use);
}

struct plan *plan_compile(struct catalog *catalog, const struct settings *settings, int role_index,
                          const char *text, enum plan_use use, struct error *err)
{
    struct plan *plan = mem_alloc(sizeof *plan);
    plan->catalog = catalog_ref(catalog);
    plan->role_index = role_index;

    struct query query = {
        .catalog = catalog, .settings = settings, .role_index = role_index, .err = err};
    struct sql sql = {.query = &query};
    const char *topic = room_plan_topic(text);
    bool compiled = topic ? room_plan_compile(plan, topic, err) : compile(plan, &sql, text, use);
    sql_fini(&sql);
    arena_fini(&query.arena);
    if (compiled)
        return plan;
    plan_free(plan);
    return NULL;
}

void plan_free(struct plan *plan)
{
    if (!plan)
        return;
    catalog_unref(plan->catalog);
    arena_fini(&plan->arena);
    free(plan);
}
