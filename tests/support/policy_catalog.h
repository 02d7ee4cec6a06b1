/* The blog's catalog, with a policy on `posts`, a query for its view, and one function. */
#pragma once

#include "blog_catalog.h"
#include "query/reach.h"

/* Any text may be NULL. The function is `helper(arg integer)`, and returns a boolean. */
struct definitions {
    const char *policy, *view, *body;
    enum function_language language;
    bool immutable, security_definer;
};

static struct catalog *policy_catalog_new(struct definitions definitions)
{
    static const struct argument argument = {"arg", "integer", TYPE_INT4, TYPE_INT4, 'N'};
    static const struct client_role role = {"reader", NULL};
    static const char *path[] = {"$user", "public"};
    struct catalog *catalog = blog_catalog_new();
    struct arena *arena = &catalog->arena;
    struct table *tables = (struct table *)catalog->tables;
    for (size_t i = 0; i < BLOG_TABLES; i++) {
        size_t count = tables[i].column_count;
        struct column *columns = arena_copy(arena, tables[i].columns, count * sizeof *columns);
        for (size_t column = 0; column < count; column++)
            columns[column].deterministic = true;
        tables[i].columns = columns;
        tables[i].key = blog_columns(arena, columns, tables[i].key.count);
    }
    for (size_t i = 0; i < BLOG_TABLES; i++) {
        for (size_t at = 0; at < tables[i].foreign_key_count; at++) {
            struct foreign_key *key = (struct foreign_key *)tables[i].foreign_keys[at];
            key->from_columns.items[0] =
                table_find_column(key->from, key->from_columns.items[0]->name);
            key->to_columns = key->to->key;
        }
    }

    struct policy policy = {"main", 'r', true, 1, definitions.policy, NULL, false};
    tables[POSTS].row_security = definitions.policy;
    tables[POSTS].policies = arena_copy(arena, &policy, sizeof policy);
    tables[POSTS].policy_count = 1;
    tables[POST_STATS].view_sql = definitions.view;
    tables[POST_STATS].security_invoker = true;

    struct function helper = {
        .schema = "public",
        .name = "helper",
        .sql_name = "public.helper",
        .language = definitions.language,
        .body = definitions.body,
        .immutable = definitions.immutable,
        .security_definer = definitions.security_definer,
        .owner_name = "owner",
        .arguments = &argument,
        .argument_count = 1,
        .result = {"", "boolean", TYPE_BOOL, TYPE_BOOL, 'B'},
        .callable_by = 1,
    };
    struct function *listed = arena_copy(arena, &helper, sizeof helper);
    blog_list_function(arena, listed, NULL);
    catalog->functions = listed;
    catalog->function_count = 1;
    catalog->roles = &role;
    catalog->role_count = 1;
    catalog->search_path = (struct text_list){path, COUNT_OF(path)};
    reach_prepare(catalog);
    return catalog;
}
