#include "schema/catalog.h"

#include "schema/index.h"

#include <assert.h>
#include <string.h>

struct catalog *catalog_ref(struct catalog *catalog)
{
    catalog->refs++;
    return catalog;
}

void catalog_unref(struct catalog *catalog)
{
    assert(!catalog || catalog->refs > 0);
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
