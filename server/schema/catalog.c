#include "schema/catalog.h"

#include "base/asset.h"
#include "base/hash.h"
#include "base/quote.h"
#include "db/blocking.h"
#include "schema/loader.h"

enum { MAX_LOADS = 3 };

static bool check_nothing_vanished(struct loader *loader)
{
    struct buf listed = {0};
    buf_add_str(&listed, "{}");
    for (size_t i = 0; i < loader->catalog->table_count; i++)
        if (loader->catalog->tables[i].listed)
            quote_array_append(&listed, number_text(loader->catalog->tables[i].oid).text);
    PGresult *vanished = db_query(loader->conn, asset_text("server/schema/vanished.sql"),
                                  PARAMS(listed.data), loader->err);
    buf_fini(&listed);
    bool is_whole = vanished && !db_flag(vanished, 0, 0);
    if (vanished && !is_whole)
        error_fill(loader->err, ERR_TABLE_LOCKED, "try again",
                   "a table or column was dropped while the schema was read");
    PQclear(vanished);
    return is_whole;
}

static const char *fingerprint_sql(void)
{
    return asset_text("server/schema/fingerprint.sql");
}

static bool fetch_fingerprint(PGconn *conn, const char *sql, uint64_t *fingerprint,
                              struct error *err)
{
    PGresult *sum = db_query(conn, sql, NO_PARAMS, err);
    if (sum)
        *fingerprint = hash_str(PQgetvalue(sum, 0, 0));
    return db_ok(sum);
}

static bool run_steps(struct loader *loader)
{
    bool ok = db_run(loader->conn, asset_text("server/schema/begin.sql"), loader->err) &&
              load_definitions(loader) && load_tables(loader) && load_functions(loader) &&
              load_listing(loader) && load_view_keys(loader) && load_function_listing(loader) &&
              load_results(loader) && load_overloads(loader) && load_representations(loader) &&
              load_rights(loader) &&
              fetch_fingerprint(loader->conn, fingerprint_sql(), &loader->catalog->fingerprint,
                                loader->err) &&
              check_nothing_vanished(loader);
    db_rollback(loader->conn);
    return ok;
}

static struct catalog *load_once(PGconn *conn, const struct settings *settings,
                                 const struct catalog *previous, struct error *err)
{
    struct buf role_names = {0};
    buf_add_str(&role_names, "{}");
    for (size_t i = 0; i < settings->client_roles.count; i++)
        quote_array_append(&role_names, settings->client_roles.items[i]);

    struct catalog *catalog = catalog_ref(mem_alloc(sizeof *catalog));
    struct loader loader = {
        .conn = conn,
        .settings = settings,
        .previous = previous,
        .catalog = catalog,
        .index = ARENA_NEW(&catalog->arena, struct catalog_index, 1),
        .arena = &catalog->arena,
        .role_names = role_names.data,
        .err = err,
    };
    catalog->index = loader.index;
    bool ok = run_steps(&loader);
    catalog->notes = arena_copy(loader.arena, loader.notes.items,
                                loader.notes.count * sizeof(struct catalog_note));
    catalog->note_count = loader.notes.count;
    VEC_FINI(&loader.notes);
    VEC_FINI(&loader.columns);
    buf_fini(&role_names);
    if (ok)
        return catalog;
    catalog_unref(catalog);
    return NULL;
}

static struct catalog *load(PGconn *conn, const struct settings *settings,
                            const struct catalog *previous, struct error *err)
{
    for (int loads = 1;; loads++) {
        struct catalog *catalog = load_once(conn, settings, previous, err);
        if (catalog || err->code != ERR_TABLE_LOCKED || loads == MAX_LOADS)
            return catalog;
    }
}

struct catalog *catalog_load(PGconn *conn, const struct settings *settings, struct error *err)
{
    return load(conn, settings, NULL, err);
}

static bool has_note(const struct catalog *catalog, const struct catalog_note *note)
{
    for (size_t i = 0; catalog && i < catalog->note_count; i++)
        if (strcmp(catalog->notes[i].text, note->text) == 0)
            return true;
    return false;
}

struct catalog *catalog_refresh(PGconn *conn, const struct settings *settings,
                                const struct catalog *previous, struct error *err)
{
    struct catalog *catalog = load(conn, settings, previous, err);
    for (size_t i = 0; catalog && i < catalog->note_count; i++) {
        const struct catalog_note *note = &catalog->notes[i];
        if (!has_note(previous, note))
            log_write(note->level, "%s (%s)", note->text, note->fix);
    }
    return catalog;
}

bool catalog_prepare_fingerprint(PGconn *conn)
{
    struct error ignored;
    PGresult *pid = db_query(conn, "select pg_catalog.pg_backend_pid()", NO_PARAMS, &ignored);
    bool is_direct = pid && db_number(pid, 0, 0) == PQbackendPID(conn);
    PQclear(pid);

    struct buf sql = {0};
    buf_printf(&sql, "PREPARE fingerprint AS %s", fingerprint_sql());
    bool prepared = is_direct && db_ok(db_query_pinned(conn, sql.data, NO_PARAMS, &ignored));
    buf_fini(&sql);
    return prepared;
}

bool catalog_fingerprint(PGconn *conn, bool is_prepared, const struct catalog *latest,
                         uint64_t *fingerprint, struct error *err)
{
    const char *sql = is_prepared ? "EXECUTE fingerprint" : fingerprint_sql();
    uint64_t rights = 0;
    if (!db_run(conn, DB_BEGIN_PINNED_SQL, err) ||
        !fetch_fingerprint(conn, sql, fingerprint, err) ||
        (latest && !rights_fetch_digest(conn, &latest->rights, &rights, err)) ||
        !db_run(conn, "COMMIT", err)) {
        db_rollback(conn);
        return false;
    }

    /* A lock that kept a text from `latest` may go without a trace, as may a right that it saw. */
    if (latest && (latest->index->incomplete || rights != latest->rights.digest))
        *fingerprint = random_u64();
    return true;
}

struct catalog *catalog_ref(struct catalog *catalog)
{
    catalog->refs++;
    return catalog;
}

void catalog_unref(struct catalog *catalog)
{
    if (!catalog || --catalog->refs > 0)
        return;
    arena_fini(&catalog->arena);
    free(catalog);
}

/* The first of the `*count` items called `name`, among `total` that are sorted by name. */
static size_t find_named(const struct catalog *catalog, size_t total,
                         const char *(*name_at)(const struct catalog *, size_t), const char *name,
                         size_t *count)
{
    size_t first = 0;
    for (size_t end = total; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (strcmp(name_at(catalog, middle), name) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    *count = 0;
    while (first + *count < total && strcmp(name_at(catalog, first + *count), name) == 0)
        ++*count;
    return first;
}

static const char *table_name_at(const struct catalog *catalog, size_t i)
{
    return catalog->index->tables_by_name[i]->name;
}

static const char *function_name_at(const struct catalog *catalog, size_t i)
{
    return catalog->functions[i].name;
}

const struct table *const *catalog_find_tables(const struct catalog *catalog, const char *name,
                                               size_t *count)
{
    return catalog->index->tables_by_name +
           find_named(catalog, catalog->table_count, table_name_at, name, count);
}

const struct function *catalog_find_functions(const struct catalog *catalog, const char *name,
                                              size_t *count)
{
    return catalog->functions +
           find_named(catalog, catalog->function_count, function_name_at, name, count);
}

const struct table *catalog_find(const struct catalog *catalog, const char *schema,
                                 const char *name)
{
    size_t count;
    const struct table *const *tables = catalog_find_tables(catalog, name, &count);
    for (size_t i = 0; i < count; i++)
        if (strcmp(tables[i]->schema, schema) == 0)
            return tables[i];
    return NULL;
}

static int compare_oid(const void *key, const void *item)
{
    Oid oid = *(const Oid *)key, other = ((const struct table *)item)->oid;
    return (oid > other) - (oid < other);
}

const struct table *catalog_find_oid(const struct catalog *catalog, Oid oid)
{
    return bsearch(&oid, catalog->tables, catalog->table_count, sizeof(struct table), compare_oid);
}

const struct function *catalog_find_function_oid(const struct catalog *catalog, Oid oid)
{
    for (size_t i = 0; i < catalog->function_count; i++)
        if (catalog->functions[i].oid == oid)
            return &catalog->functions[i];
    return NULL;
}

const struct column *table_find_column(const struct table *table, const char *name)
{
    for (size_t i = 0; i < table->column_count; i++)
        if (strcmp(table->columns[i].name, name) == 0)
            return &table->columns[i];
    return NULL;
}

const struct argument *function_find_argument(const struct function *function, const char *name)
{
    for (size_t i = 0; *name && i < function->argument_count; i++)
        if (strcmp(function->arguments[i].name, name) == 0)
            return &function->arguments[i];
    return NULL;
}

const struct table *table_partition_root(const struct table *table)
{
    while (table->parent && table->parent->kind == TABLE_PARTITIONED)
        table = table->parent;
    return table;
}

bool table_can_be_captured(const struct catalog *catalog, const struct table *table)
{
    for (size_t i = 0; i < table->storage_count; i++)
        if (catalog_find_oid(catalog, table->storage[i])->kind != TABLE_PLAIN)
            return false;
    return true;
}

bool table_is_readable_by(const struct table *table, int role_index)
{
    for (size_t i = 0; i < table->column_count; i++)
        if (role_set_has(table->columns[i].readable_by, role_index))
            return true;
    return false;
}

const char *policy_condition(const struct table *table, const struct policy *policy, int role_index,
                             char command)
{
    if (!table->row_security || role_set_has(table->bypassed_by, role_index) ||
        !role_set_has(policy->applies_to, role_index) ||
        (policy->command != command && policy->command != '*'))
        return NULL;
    return command == POLICY_INSERT && policy->check_sql ? policy->check_sql : policy->using_sql;
}

bool policy_filters_reads(const struct policy *policy, int role_index)
{
    return (policy->command == 'r' || policy->command == '*') &&
           (policy->using_sql || policy->withheld) &&
           (role_index == ANY_ROLE || role_set_has(policy->applies_to, role_index));
}

const struct overload *column_find_overload(const struct column *column, const char *name,
                                            int role_index)
{
    for (size_t i = 0; i < column->overload_count; i++) {
        const struct overload *overload = &column->overloads[i];
        if (strcmp(overload->name, name) == 0 &&
            (role_index == ANY_ROLE || role_set_has(overload->usable_by, role_index)))
            return overload;
    }
    return NULL;
}

bool column_is_citext(const struct column *column)
{
    const char *name = strrchr(column->type_sql, '.');
    return column->category == 'S' && name && strcmp(name, ".citext") == 0;
}

bool catalog_check_role(const struct catalog *catalog, int role_index, struct error *err)
{
    if ((size_t)role_index >= catalog->role_count || !catalog->roles[role_index].refusal)
        return true;
    return error_set(err, ERR_ROLE_NOT_ALLOWED,
                     "the server's log and `rowcast doctor` give the fix",
                     "role \"%s\" cannot be used: %s", catalog->roles[role_index].name,
                     catalog->roles[role_index].refusal);
}
