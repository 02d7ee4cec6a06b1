#include "query/policy/rules.h"

#include "query/policy/binder.h"

bool function_folds_identity(const struct catalog *catalog, const struct function *function)
{
    if (!function->immutable || function->language == LANGUAGE_COMPILED)
        return false;
    struct analysis analysis;
    analysis_init(&analysis, catalog, 0);
    bool folds = scan_function(&analysis, function) & FOLDS_IDENTITY;
    arena_fini(&analysis.arena);
    return folds;
}

bool indirect_calls_read_settings(const struct catalog *catalog)
{
    struct analysis analysis;
    analysis_init(&analysis, catalog, 0);
    for (size_t i = 0; i < catalog->indirect_call_count; i++)
        scan_function(&analysis, catalog->indirect_calls[i].function);

    bool reads_settings = analysis.effects & ANY_SETTING;
    arena_fini(&analysis.arena);
    return reads_settings;
}

/* A leaf partition can gain no children, and its own policies do not apply through its parent. */
static bool is_under_statement(const struct analysis *analysis, const struct table *table)
{
    const struct table *tables = analysis->catalog->tables;
    bool is_leaf = table->kind != TABLE_PARTITIONED && table != table_partition_root(table);
    for (; table; table = is_leaf ? NULL : table->parent)
        if (analysis->tables[table - tables] != NOT_MET)
            return true;
    return false;
}

static struct rules collect(struct catalog *catalog, const struct analysis *analysis)
{
    struct rules rules = {.fold_identity = analysis->runs_unnamed_code || analysis->missed_a_text};
    VEC(struct version) versions = {0};
    for (size_t i = 0; i < catalog->table_count; i++) {
        const struct table *table = &catalog->tables[i];
        if (is_under_statement(analysis, table))
            VEC_PUSH(&versions,
                     (struct version){table->oid, false, table->version + table->children_version});
    }
    for (size_t i = 0; i < catalog->function_count; i++) {
        const struct function *function = &catalog->functions[i];
        if (analysis->functions[i] == NOT_MET)
            continue;
        VEC_PUSH(&versions, (struct version){function->oid, true, function->version});
        rules.fold_identity = rules.fold_identity || function_folds_identity(catalog, function);
    }
    rules.versions = (struct versions){
        arena_copy(&catalog->arena, versions.items, versions.count * sizeof(struct version)),
        versions.count, &catalog->rights};
    VEC_FINI(&versions);
    return rules;
}

struct rules rules_of(struct catalog *catalog, const struct table *table)
{
    struct analysis analysis;
    analysis_init(&analysis, catalog, 0);
    analysis.scans_dormant_policies = true;
    scan_table(&analysis, table);
    struct rules rules = collect(catalog, &analysis);
    arena_fini(&analysis.arena);
    return rules;
}

struct rules rules_of_function(struct catalog *catalog, const struct function *function)
{
    struct analysis analysis;
    analysis_init(&analysis, catalog, 0);
    analysis.scans_dormant_policies = true;
    scan_function(&analysis, function);
    struct rules rules = collect(catalog, &analysis);
    arena_fini(&analysis.arena);
    return rules;
}

struct rules rules_of_rooms(struct catalog *catalog)
{
    const struct table *table = catalog->messages;
    struct analysis analysis;
    analysis_init(&analysis, catalog, 0);
    analysis.scans_dormant_policies = true;
    scan_table(&analysis, table);
    for (size_t i = 0; i < table->policy_count; i++)
        if (table->policies[i].check_sql)
            scan_text(&analysis, table->policies[i].check_sql);

    struct rules rules = collect(catalog, &analysis);
    arena_fini(&analysis.arena);
    return rules;
}
