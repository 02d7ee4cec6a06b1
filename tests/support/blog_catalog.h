/*
 * A catalog made by hand, for tests of the query compiler that need no database.
 *
 *   users(id, name, password)   the role may not read `password`
 *   posts(id, author_id, editor_id, title, score, data, created_at, done)
 *   comments(id, post_id, parent_id, body), tags(id, name), post_tags(post_id, tag_id)
 *   post_stats, a view; and secrets(id, post_id), which is not listed
 */
#pragma once

#include "db/types.h"
#include "schema/loader.h"

static const struct settings blog_settings = {
    .max_rows = 100, .max_result_bytes = 100000, .max_nesting = 8};

/* In the order of their names, as the catalog's index wants them. */
enum { COMMENTS, POST_STATS, POST_TAGS, POSTS, SECRETS, TAGS, USERS, BLOG_TABLES };

#define COLUMN(name_, type_, sql, category_, readers) \
    {.name = (name_),                                 \
     .type = (type_),                                 \
     .type_sql = (sql),                               \
     .category = (category_),                         \
     .readable_by = (readers)}
#define INT_COLUMN(name) COLUMN(name, TYPE_INT4, "integer", 'N', 1)
#define TEXT_COLUMN(name) COLUMN(name, TYPE_TEXT, "text", 'S', 1)

/* Each list ends with a column that has no name. */
static const struct {
    const char *name;
    size_t key_width;
    struct column columns[9];
} blog_tables[BLOG_TABLES] = {
    {"comments",
     1,
     {INT_COLUMN("id"), INT_COLUMN("post_id"), INT_COLUMN("parent_id"), TEXT_COLUMN("body")}},
    {"post_stats", 0, {INT_COLUMN("post_id"), INT_COLUMN("views")}},
    {"post_tags", 2, {INT_COLUMN("post_id"), INT_COLUMN("tag_id")}},
    {"posts",
     1,
     {INT_COLUMN("id"), INT_COLUMN("author_id"), INT_COLUMN("editor_id"), TEXT_COLUMN("title"),
      COLUMN("score", TYPE_NUMERIC, "numeric", 'N', 1), COLUMN("data", TYPE_JSONB, "jsonb", 'U', 1),
      COLUMN("created_at", TYPE_TIMESTAMPTZ, "timestamptz", 'D', 1),
      COLUMN("done", TYPE_BOOL, "boolean", 'B', 1)}},
    {"secrets", 1, {INT_COLUMN("id"), INT_COLUMN("post_id")}},
    {"tags", 1, {INT_COLUMN("id"), TEXT_COLUMN("name")}},
    {"users",
     1,
     {INT_COLUMN("id"), TEXT_COLUMN("name"), COLUMN("password", TYPE_TEXT, "text", 'S', 0)}},
};

static struct column_list blog_columns(struct arena *arena, const struct column *first,
                                       size_t count)
{
    struct column_list list = {ARENA_NEW(arena, const struct column *, count), count};
    for (size_t i = 0; i < count; i++)
        list.items[i] = first + i;
    return list;
}

static void blog_refer(struct arena *arena, struct table *from, const char *column,
                       struct table *to)
{
    struct foreign_key *key = ARENA_NEW(arena, struct foreign_key, 1);
    *key = (struct foreign_key){
        .name = arena_printf(arena, "%s_%s_fkey", from->name, column),
        .from = from,
        .to = to,
        .from_columns = blog_columns(arena, table_find_column(from, column), 1),
        .to_columns = to->key,
    };
    from->foreign_keys[from->foreign_key_count++] = key;
    if (to != from)
        to->foreign_keys[to->foreign_key_count++] = key;
}

static struct table blog_table(struct arena *arena, size_t i)
{
    struct table table = {
        .oid = (Oid)i + 1,
        .schema = "public",
        .name = blog_tables[i].name,
        .sql_name = arena_printf(arena, "public.%s", blog_tables[i].name),
        .kind = i == POST_STATS ? TABLE_VIEW : TABLE_PLAIN,
        .listed = i != SECRETS,
        .columns = blog_tables[i].columns,
        .key = blog_columns(arena, blog_tables[i].columns, blog_tables[i].key_width),
        .foreign_keys = ARENA_NEW(arena, const struct foreign_key *, BLOG_TABLES),
        .selectable_by = i != USERS,
        .sees_every_row = i != TAGS,
    };
    while (table.columns[table.column_count].name)
        table.column_count++;
    return table;
}

static struct catalog *blog_catalog_new(void)
{
    struct catalog *catalog = catalog_ref(mem_alloc(sizeof *catalog));
    struct arena *arena = &catalog->arena;
    struct table *tables = ARENA_NEW(arena, struct table, BLOG_TABLES);
    struct catalog_index *index = ARENA_NEW(arena, struct catalog_index, 1);
    index->tables_by_name = ARENA_NEW(arena, const struct table *, BLOG_TABLES);
    for (size_t i = 0; i < BLOG_TABLES; i++) {
        tables[i] = blog_table(arena, i);
        index->tables_by_name[i] = &tables[i];
    }
    blog_refer(arena, &tables[POSTS], "author_id", &tables[USERS]);
    blog_refer(arena, &tables[POSTS], "editor_id", &tables[USERS]);
    blog_refer(arena, &tables[COMMENTS], "post_id", &tables[POSTS]);
    blog_refer(arena, &tables[COMMENTS], "parent_id", &tables[COMMENTS]);
    blog_refer(arena, &tables[POST_TAGS], "post_id", &tables[POSTS]);
    blog_refer(arena, &tables[POST_TAGS], "tag_id", &tables[TAGS]);
    blog_refer(arena, &tables[SECRETS], "post_id", &tables[POSTS]);
    catalog->tables = tables;
    catalog->table_count = BLOG_TABLES;
    catalog->index = index;
    return catalog;
}
