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

static struct rules collect(struct catalog *catalog, const struct analysis *analysis)
{
    struct rules rules = {.may_call_any = analysis->runs_unnamed_code,
                          .fold_identity = analysis->missed_a_text};
    VEC(struct version) versions = {0};
    for (size_t i = 0; i < catalog->table_count; i++)
        if (analysis->tables[i] != NOT_MET)
            VEC_PUSH(&versions,
                     (struct version){catalog->tables[i].oid, false, catalog->tables[i].version});
    for (size_t i = 0; i < catalog->function_count; i++) {
        const struct function *function = &catalog->functions[i];
        if (analysis->functions[i] == NOT_MET)
            continue;
        VEC_PUSH(&versions, (struct version){function->oid, true, function->version});
        rules.fold_identity = rules.fold_identity || function_folds_identity(catalog, function);
    }
    rules.versions = (struct versions){
        arena_copy(&catalog->arena, versions.items, versions.count * sizeof(struct version)),
        versions.count};
    VEC_FINI(&versions);
    return rules;
}

struct rules rules_of(struct catalog *catalog, const struct table *table, bool for_writes)
{
    struct analysis analysis;
    analysis_init(&analysis, catalog, 0);
    analysis.scans_dormant_policies = true;
    analysis.skips_write_policies = !for_writes;
    scan_table(&analysis, table);
    for (size_t i = 0; for_writes && i < table->column_count; i++)
        if (table->columns[i].default_sql)
            scan_text(&analysis, table->columns[i].default_sql);
    struct rules rules = collect(catalog, &analysis);
    rules.may_call_any |= for_writes && table->has_app_triggers;
    arena_fini(&analysis.arena);
    return rules;
}
