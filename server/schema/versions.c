#include "schema/versions.h"

#include "base/asset.h"
#include "base/quote.h"

void version_check_add(struct version_check *check, struct versions versions)
{
    for (size_t i = 0; i < versions.count; i++)
        VEC_PUSH(&check->versions, versions.items[i]);
    if (versions.count)
        check->rights = versions.rights;
}

static int compare_versions(const void *left, const void *right)
{
    const struct version *a = left, *b = right;
    if (a->oid != b->oid)
        return a->oid > b->oid ? 1 : -1;
    if (a->is_function != b->is_function)
        return a->is_function ? 1 : -1;
    return (a->xmin_sum > b->xmin_sum) - (a->xmin_sum < b->xmin_sum);
}

static void spell_params(struct version_check *check)
{
    VEC_SORT(&check->versions, compare_versions);
    buf_add_str(&check->relations, "{}");
    buf_add_str(&check->functions, "{}");
    uint64_t sum = check->rights->bypassing_sum;
    VEC_EACH (version, &check->versions) {
        if (version > check->versions.items && compare_versions(version - 1, version) == 0)
            continue;
        quote_array_append(version->is_function ? &check->functions : &check->relations,
                           number_text(version->oid).text);
        sum += version->xmin_sum;
    }

    check->sum = number_text((int64_t)sum);
    check->params[0] = check->relations.data;
    check->params[1] = check->functions.data;
    check->params[2] = check->sum.text;
    check->params[3] = check->rights->params[0];
}

struct db_statement version_check_statement(struct version_check *check)
{
    if (!check->params[0])
        spell_params(check);
    return (struct db_statement){.sql = asset_text("server/schema/versions.sql"),
                                 .params = check->params,
                                 .param_count = COUNT_OF(check->params),
                                 .prepare = true};
}

void version_check_fini(struct version_check *check)
{
    VEC_FINI(&check->versions);
    buf_fini(&check->relations);
    buf_fini(&check->functions);
    *check = (struct version_check){0};
}
