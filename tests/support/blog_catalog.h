/*
 * A catalog made by hand, for tests of the query compiler that need no database.
 *
 *   users(id, name, password)   the role may not read `password`
 *   posts(id, author_id, editor_id, title, score, data, created_at, done)
 *   comments(id, post_id, parent_id, body), tags(id, name), post_tags(post_id, tag_id)
 *   post_stats, a view; and secrets(id, post_id), which is not listed
 *   find(words, page, VARIADIC ids) and related(posts) give posts; slug(posts) and echo(json) a
 * value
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
        .type = FIRST_USER_OID + (Oid)i,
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

/* It returns rows of `row_type`, or a text if that is NULL. */
static void blog_list_function(struct arena *arena, struct function *function,
                               const struct table *row_type)
{
    struct column value = TEXT_COLUMN(function->name);
    struct table rows = {
        .schema = function->schema,
        .name = function->name,
        .kind = TABLE_FUNCTION,
        .listed = true,
        .columns = row_type ? row_type->columns : arena_copy(arena, &value, sizeof value),
        .column_count = row_type ? row_type->column_count : 1,
        .function = function,
        .row_type = row_type,
    };
    value.function = function;

    function->listed = true;
    function->open_to = 1;
    function->returns_set = row_type;
    function->result_kind = row_type ? RESULT_ROW : RESULT_VALUE;
    function->rows = arena_copy(arena, &rows, sizeof rows);
    function->value = arena_copy(arena, &value, sizeof value);
}

static void blog_add_functions(struct catalog *catalog)
{
    static const struct argument document = {"", "json", TYPE_JSON, TYPE_JSON, 'U'};
    static const struct argument post = {"", "public.posts", FIRST_USER_OID + POSTS, 0, 'C'};
    static const struct argument search[] = {
        {"words", "text", TYPE_TEXT, TYPE_TEXT, 'S'},
        {"page", "integer", TYPE_INT4, TYPE_INT4, 'N'},
        {"ids", "integer[]", TYPE_INT4_ARRAY, TYPE_INT4_ARRAY, 'A'},
    };
    static const struct function declared[] = {
        {.name = "echo", .arguments = &document, .argument_count = 1, .is_volatile = true},
        {.name = "find",
         .arguments = search,
         .argument_count = 3,
         .default_count = 2,
         .variadic = true,
         .returns_set = true},
        {.name = "related", .arguments = &post, .argument_count = 1, .returns_set = true},
        {.name = "slug", .arguments = &post, .argument_count = 1},
    };

    struct function *functions = arena_copy(&catalog->arena, declared, sizeof declared);
    for (struct function *each = functions; each < functions + COUNT_OF(declared); each++) {
        each->schema = "public";
        each->sql_name = arena_printf(&catalog->arena, "public.%s", each->name);
        each->body = "SELECT * FROM public.posts WHERE title = $1";
        blog_list_function(&catalog->arena, each,
                           each->returns_set ? &catalog->tables[POSTS] : NULL);
    }
    catalog->functions = functions;
    catalog->function_count = COUNT_OF(declared);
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
    blog_add_functions(catalog);
    return catalog;
}
