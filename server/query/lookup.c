#include "query/lookup.h"

#include "base/suggest.h"
#include "query/scan.h"

#include <strings.h>

static const char *did_you_mean(struct query *query, const struct suggestion *nearest,
                                const char *otherwise)
{
    if (!nearest->best)
        return otherwise;
    return arena_printf(&query->arena, "did you mean \"%s\"?", nearest->best);
}

static size_t count_readable(const struct query *query, const struct table *table)
{
    size_t count = 0;
    for (size_t i = 0; i < table->column_count; i++)
        count += query_may_read(query, &table->columns[i]);
    return count;
}

static const struct table *find_listed(const struct query *query, const char *schema,
                                       const char *name)
{
    const struct table *table = catalog_find(query->catalog, schema, name);
    return table && table->listed ? table : NULL;
}

static bool refuse_table(struct query *query, const char *schema, const char *name)
{
    struct suggestion nearest = {.typed = name};
    for (size_t i = 0; i < query->catalog->table_count; i++) {
        const struct table *table = &query->catalog->tables[i];
        if (table->listed && strcmp(table->schema, schema) == 0 && count_readable(query, table))
            suggestion_offer(&nearest, table->name);
    }
    return error_set(query->err, ERR_UNKNOWN_TABLE,
                     did_you_mean(query, &nearest, "ROWCAST_TABLES lists what clients may query"),
                     "could not find the table \"%s.%s\"", schema, name);
}

static const char *take_table_part(struct scanner *in)
{
    const char *quoted = scan_quoted(in);
    return quoted ? quoted : scan_copy(in, strcspn(in->at, "."));
}

bool lookup_root(struct query *query, const char *default_schema)
{
    struct node *root = query->root;
    root->table = find_listed(query, default_schema, root->name);
    if (root->table)
        return true;

    if (strncasecmp(root->name, "select ", strlen("select ")) == 0)
        return error_set(query->err, ERR_BAD_QUERY,
                         "name a table and add arguments, as in notes?done=is.false&order=id.desc",
                         "a query is not SQL");

    struct scanner in = {.query = query, .argument = root->name, .at = root->name};
    const char *schema = default_schema;
    const char *name = take_table_part(&in);
    if (scan_take(&in, ".")) {
        schema = name;
        name = take_table_part(&in);
    }
    if (!*name || *in.at)
        return scan_refuse(&in, "table or schema.table");
    root->table = find_listed(query, schema, name);
    return root->table || refuse_table(query, schema, name);
}

/* People who know SQL write order=id desc. */
static const char *direction_hint(struct query *query, const char *name)
{
    const char *space = strrchr(name, ' ');
    bool descends = space && strcasecmp(space, " desc") == 0;
    if (!descends && !(space && strcasecmp(space, " asc") == 0))
        return NULL;
    return arena_printf(&query->arena, "a direction follows a dot: order=%.*s.%s",
                        (int)(space - name), name, descends ? "desc" : "asc");
}

const struct column *lookup_column(struct query *query, const struct table *table, const char *name)
{
    const struct column *column = table_find_column(table, name);
    if (column)
        return column;

    struct suggestion nearest = {.typed = name};
    for (size_t i = 0; i < table->column_count; i++)
        if (query_may_read(query, &table->columns[i]))
            suggestion_offer(&nearest, table->columns[i].name);
    const char *hint = direction_hint(query, name);
    error_fill(query->err, ERR_UNKNOWN_COLUMN,
               hint ? hint : did_you_mean(query, &nearest, "check the name; letter case matters"),
               "column %s.%s does not exist", table->name, name);
    return NULL;
}

bool lookup_field(struct query *query, const struct node *owner, struct field *field)
{
    field->owner = owner;
    field->column = lookup_column(query, owner->table, field->name);
    return field->column && require_readable(query, owner->table, field->column);
}

/* The message names no column: behind `*` it may be one that the client knows nothing of. */
bool require_readable(struct query *query, const struct table *table, const struct column *column)
{
    if (query_may_read(query, column))
        return true;
    const char *hint = count_readable(query, table)
                           ? "the role may read only some columns: name them in select, and use "
                             "no others to filter, order or embed"
                           : "grant SELECT on it to the role";
    return error_set(query->err, ERR_PERMISSION_DENIED, hint, "permission denied for table %s",
                     table->name);
}

bool require_all_readable(struct query *query, const struct table *table,
                          const struct column_list *columns)
{
    for (size_t i = 0; i < columns->count; i++)
        if (!require_readable(query, table, columns->items[i]))
            return false;
    return true;
}

bool column_list_has(const struct column_list *columns, const struct column *column)
{
    for (size_t i = 0; i < columns->count; i++)
        if (columns->items[i] == column)
            return true;
    return false;
}

bool table_has_policies_for(const struct table *table, int role_index)
{
    return table->row_security && !((table->bypassed_by >> role_index) & 1);
}

bool may_read_key(const struct query *query, const struct table *table)
{
    for (size_t i = 0; i < table->key.count; i++)
        if (!query_may_read(query, table->key.items[i]))
            return false;
    return table->key.count > 0;
}

bool may_read_whole_rows(const struct query *query, const struct table *table)
{
    return count_readable(query, table) == table->column_count;
}
