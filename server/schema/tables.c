/* Tables with their columns, policies, descendants and foreign keys. */
#include "base/hash.h"
#include "schema/loader.h"

static void sign_text(struct table *table, const char *text)
{
    table->signature = hash_more(table->signature, text ? text : "", text ? strlen(text) : 0);
}

static enum table_kind kind_of(const char *relkind)
{
    static const char relkinds[] = {
        [TABLE_PLAIN] = 'r',        [TABLE_PARTITIONED] = 'p', [TABLE_VIEW] = 'v',
        [TABLE_MATERIALIZED] = 'm', [TABLE_FOREIGN] = 'f',     '\0'};
    return (enum table_kind)strcspn(relkinds, relkind);
}

static void read_table(struct loader *loader, struct row row, struct table *table)
{
    *table = (struct table){
        .oid = row_oid(row, "oid"),
        .schema = row_copy(loader, row, "schema"),
        .name = row_copy(loader, row, "name"),
        .sql_name = loader_qualify(loader, row_text(row, "schema"), row_text(row, "name")),
        .kind = kind_of(row_text(row, "kind")),
        .type = row_oid(row, "type"),
        .owner = row_oid(row, "owner"),
        .owner_bypasses = row_bool(row, "owner_bypasses"),
        .row_security = row_bool(row, "row_security"),
        .force_row_security = row_bool(row, "force_row_security"),
        .bypassed_by = row_number(row, "bypassed_by"),
        .selectable_by = row_number(row, "selectable_by"),
        .sees_every_row = row_bool(row, "sees_every_row"),
        .version = row_number(row, "rules_version"),
        .children_version = row_number(row, "children_version"),
        .view_sql = loader_definition(loader, DEFINITION_VIEW, row_oid(row, "oid")),
        .security_invoker = row_bool(row, "security_invoker"),
        .has_app_triggers = row_bool(row, "has_app_triggers"),
    };
    row_sign(row, &table->signature);
    sign_text(table, table->view_sql);
}

static void add_column(struct loader *loader, struct row row, struct table *table)
{
    if (!table->columns)
        table->columns = ARENA_NEW(loader->arena, struct column, row_count_alike(row, "table"));
    struct column *column = (struct column *)&table->columns[table->column_count++];
    VEC_PUSH(&loader->columns, column);
    *column = (struct column){
        .name = row_copy(loader, row, "name"),
        .number = (int)row_oid(row, "number"),
        .type = row_oid(row, "type"),
        .type_sql = row_copy(loader, row, "type_sql"),
        .declared_type = row_oid(row, "declared_type"),
        .type_name = row_copy(loader, row, "type_name"),
        .category = *row_text(row, "category"),
        .generated = row_bool(row, "generated"),
        .deterministic = row_bool(row, "deterministic"),
        .bytewise = row_bool(row, "bytewise"),
        .partitions = row_bool(row, "partitions"),
        .default_sql = row_copy(loader, row, "default_sql"),
        .default_equals = row_copy(loader, row, "default_equals"),
        .readable_by = row_number(row, "readable_by"),
    };
}

static void add_policy(struct loader *loader, struct row row, struct table *table)
{
    if (!table->policies)
        table->policies = ARENA_NEW(loader->arena, struct policy, row_count_alike(row, "table"));
    struct policy policy = {
        .name = row_copy(loader, row, "name"),
        .command = *row_text(row, "command"),
        .permissive = row_bool(row, "permissive"),
        .applies_to = row_number(row, "applies_to"),
        .using_sql = loader_definition(loader, DEFINITION_USING, row_oid(row, "oid")),
        .check_sql = loader_definition(loader, DEFINITION_CHECK, row_oid(row, "oid")),
    };
    policy.withheld = (row_bool(row, "has_using") && !policy.using_sql) ||
                      (row_bool(row, "has_check") && !policy.check_sql);
    table->version += row_oid(row, "version");
    sign_text(table, policy.using_sql);
    ((struct policy *)table->policies)[table->policy_count++] = policy;
}

static void add_descendant(struct loader *loader, struct row row, struct table *table)
{
    if (!table->storage)
        table->storage = ARENA_NEW(loader->arena, Oid, row_count_alike(row, "table"));
    struct table *member = loader_table(loader, row_oid(row, "member"));
    if (row_bool(row, "stores_rows"))
        ((Oid *)table->storage)[table->storage_count++] = member->oid;
    if (row_bool(row, "is_child")) {
        member->parent = table;
        member->signature = hash_more(member->signature, &table->oid, sizeof table->oid);
    }
}

/* For a query whose rows are sorted by the table that they belong to. */
static bool load_parts(struct loader *loader, const char *query,
                       void (*add)(struct loader *, struct row, struct table *))
{
    PGresult *rows = loader_query(loader, query);
    if (!rows)
        return false;
    EACH_ROW (row, rows) {
        struct table *table = loader_table(loader, row_oid(row, "table"));
        add(loader, row, table);
        row_sign(row, &table->signature);
    }
    PQclear(rows);
    return true;
}

/* `numbers` are attnums with spaces between them. */
static struct column_list columns_numbered(struct loader *loader, const struct table *table,
                                           const char *numbers)
{
    struct column_list list = {
        .items = ARENA_NEW(loader->arena, const struct column *, strlen(numbers) / 2 + 1)};
    for (char *next; *numbers; numbers = next) {
        long number = strtol(numbers, &next, 10);
        for (size_t i = 0; i < table->column_count; i++)
            if (table->columns[i].number == number)
                list.items[list.count++] = &table->columns[i];
    }
    return list;
}

static void attach_to_end(struct loader *loader, const struct foreign_key *key,
                          const struct table *end)
{
    struct table *table = loader_table(loader, end->oid);
    size_t count = table->foreign_key_count++;
    bool full = (count & (count - 1)) == 0; /* the room doubles at each power of two */
    if (full) {
        const struct foreign_key **keys =
            ARENA_NEW(loader->arena, const struct foreign_key *, 2 * count + 1);
        for (size_t i = 0; i < count; i++)
            keys[i] = table->foreign_keys[i];
        table->foreign_keys = keys;
    }
    table->foreign_keys[count] = key;
}

void loader_attach_foreign_key(struct loader *loader, const struct foreign_key *key)
{
    attach_to_end(loader, key, key->from);
    if (key->to != key->from)
        attach_to_end(loader, key, key->to);
}

static bool load_foreign_keys(struct loader *loader)
{
    PGresult *rows = loader_query(loader, "foreign_keys");
    if (!rows)
        return false;
    EACH_ROW (row, rows) {
        struct foreign_key *key = ARENA_NEW(loader->arena, struct foreign_key, 1);
        key->name = row_copy(loader, row, "name");
        key->from = loader_table(loader, row_oid(row, "from"));
        key->to = loader_table(loader, row_oid(row, "to"));
        key->from_columns = columns_numbered(loader, key->from, row_text(row, "from_columns"));
        key->to_columns = columns_numbered(loader, key->to, row_text(row, "to_columns"));
        key->unique = row_bool(row, "unique");
        key->cascades = row_bool(row, "cascades");
        loader_attach_foreign_key(loader, key);
        row_sign(row, &loader_table(loader, key->from->oid)->signature);
        row_sign(row, &loader_table(loader, key->to->oid)->signature);
    }
    PQclear(rows);
    return true;
}

/* Not part of a table's signature: an index changes no result. */
static bool mark_indexed_columns(struct loader *loader)
{
    PGresult *rows = loader_query(loader, "indexes");
    if (!rows)
        return false;

    EACH_ROW (row, rows) {
        const struct table *table = loader_table(loader, row_oid(row, "table"));
        struct column_list first = columns_numbered(loader, table, row_text(row, "number"));
        if (first.count)
            ((struct column *)first.items[0])->leads_index = true;
    }
    PQclear(rows);
    return true;
}

static bool mark_hypertables(struct loader *loader)
{
    const struct table *list = catalog_find(loader->catalog, "_timescaledb_catalog", "hypertable");
    if (!list || !list->sees_every_row)
        return true;

    PGresult *rows = loader_query(loader, "hypertables");
    if (!rows)
        return false;
    EACH_ROW (row, rows) {
        struct table *table = loader_table(loader, row_oid(row, "oid"));
        table->kind = TABLE_HYPERTABLE;
        row_sign(row, &table->signature);
    }
    PQclear(rows);
    return true;
}

static int compare_names(const void *left, const void *right)
{
    const struct table *const *a = left, *const *b = right;
    int order = strcmp((*a)->name, (*b)->name);
    return order ? order : strcmp((*a)->schema, (*b)->schema);
}

bool load_tables(struct loader *loader)
{
    PGresult *rows = loader_query(loader, "tables");
    if (!rows)
        return false;
    size_t count = (size_t)PQntuples(rows);
    struct table *tables = ARENA_NEW(loader->arena, struct table, count);
    const struct table **by_name = ARENA_NEW(loader->arena, const struct table *, count);
    EACH_ROW (row, rows) {
        read_table(loader, row, &tables[row.number]);
        by_name[row.number] = &tables[row.number];
    }
    qsort((void *)by_name, count, sizeof(const struct table *), compare_names);
    loader->catalog->tables = tables;
    loader->catalog->table_count = count;
    loader->index->tables_by_name = by_name;

    bool ok = mark_hypertables(loader) && load_parts(loader, "columns", add_column) &&
              mark_indexed_columns(loader) && load_parts(loader, "policies", add_policy) &&
              load_parts(loader, "descendants", add_descendant) && load_foreign_keys(loader);
    EACH_ROW (row, rows)
        tables[row.number].key =
            columns_numbered(loader, &tables[row.number], row_text(row, "key"));
    PQclear(rows);
    return ok;
}
