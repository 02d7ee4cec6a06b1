/* Findings for an app that comes from Supabase or PostgREST. The checks are in moving.sql. */
#include "base/asset.h"
#include "base/quote.h"
#include "cli/doctor/doctor.h"

/* The parameters of moving.sql that are arrays. */
enum { TABLES, FUNCTIONS, ROLES, POLICY_NAMES, POLICY_TEXTS, ARRAY_COUNT };

static void add_table(struct doctor *doctor, struct buf *arrays, const struct table *table)
{
    struct arena *arena = &doctor->arena;
    quote_array_append(&arrays[TABLES], arena_printf(arena, "%u", table->oid));

    for (size_t i = 0; i < table->policy_count; i++) {
        const struct policy *policy = &table->policies[i];
        quote_array_append(
            &arrays[POLICY_NAMES],
            arena_printf(arena, "policy %s on %s", policy->name, report_name(doctor, table)));
        quote_array_append(&arrays[POLICY_TEXTS],
                           arena_printf(arena, "%s %s", policy->using_sql ? policy->using_sql : "",
                                        policy->check_sql ? policy->check_sql : ""));
    }
}

void examine_move(struct doctor *doctor)
{
    const struct catalog *catalog = doctor->catalog;
    struct buf arrays[ARRAY_COUNT] = {0};
    for (int i = 0; i < ARRAY_COUNT; i++)
        buf_add_str(&arrays[i], "{}");

    for (size_t i = 0; i < catalog->table_count; i++)
        if (catalog->tables[i].listed)
            add_table(doctor, arrays, &catalog->tables[i]);
    for (size_t i = 0; i < catalog->function_count; i++)
        if (catalog->functions[i].listed)
            quote_array_append(&arrays[FUNCTIONS],
                               arena_printf(&doctor->arena, "%u", catalog->functions[i].oid));
    for (size_t i = 0; i < catalog->role_count; i++)
        quote_array_append(&arrays[ROLES], catalog->roles[i].name);

    const char *params[] = {
        arrays[TABLES].data,
        arrays[FUNCTIONS].data,
        arrays[ROLES].data,
        doctor->settings->anon_role ? "t" : "f",
        doctor->settings->channels == CHANNELS_OFF ? "f" : "t",
        arrays[POLICY_NAMES].data,
        arrays[POLICY_TEXTS].data,
    };
    report_rows(doctor, asset_text("server/cli/doctor/moving.sql"), COUNT_OF(params), params);

    for (int i = 0; i < ARRAY_COUNT; i++)
        buf_fini(&arrays[i]);
}
