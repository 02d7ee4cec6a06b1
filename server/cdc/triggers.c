#include "cdc/triggers.h"

#include "base/asset.h"
#include "base/quote.h"
#include "cdc/coverage.h"
#include "db/types.h"

#include <assert.h>
#include <openssl/sha.h>
#include <stdio.h>

enum { DIGEST_DIGITS = 16 };

struct trigger_kind {
    const char *name;
    int type; /* pg_trigger.tgtype */
    const char *events, *firing;
};

static const struct trigger_kind statement_kinds[] = {
    {"insert", 4, "INSERT", "REFERENCING NEW TABLE AS changed FOR EACH STATEMENT"},
    {"delete", 8, "DELETE", "REFERENCING OLD TABLE AS changed FOR EACH STATEMENT"},
    {"update", 16, "UPDATE",
     "REFERENCING OLD TABLE AS replaced NEW TABLE AS changed FOR EACH STATEMENT"},
    {"truncate", 32, "TRUNCATE", "FOR EACH STATEMENT"},
    {0},
};

static const struct trigger_kind row_kinds[] = {
    {"rows", 29, "INSERT OR UPDATE OR DELETE", "FOR EACH ROW"},
    {"truncate", 32, "TRUNCATE", "FOR EACH STATEMENT"},
    {0},
};

static const struct trigger_kind *kinds_of(const struct trigger_set *set)
{
    return set->per_row ? row_kinds : statement_kinds;
}

static void write_digest(char out[DIGEST_DIGITS + 1], const char *text)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)text, strlen(text), digest);
    for (size_t i = 0; i < DIGEST_DIGITS / 2; i++)
        snprintf(out + 2 * i, 3, "%02x", digest[i]);
}

/* Its text needs no escaping. */
static bool is_tame(const struct column *column)
{
    return column->type == TYPE_INT2 || column->type == TYPE_INT4 || column->type == TYPE_INT8 ||
           column->type == TYPE_UUID;
}

static bool spelling_depends_on_settings(const struct table *table)
{
    for (size_t i = 0; i < table->key.count; i++) {
        const struct column *column = table->key.items[i];
        bool string_enum_or_boolean = column->category && strchr("SEB", column->category);
        if (!is_tame(column) && !string_enum_or_boolean && column->type != TYPE_NUMERIC)
            return true;
    }
    return false;
}

static bool is_key_column(const struct table *table, const struct column *column)
{
    for (size_t i = 0; i < table->key.count; i++)
        if (table->key.items[i] == column)
            return true;
    return false;
}

/*
 * A junction table has two foreign keys of one column each and, beside them, only its own key and
 * timestamps. Finds those two columns, unless the key holds both.
 */
static bool find_linked_ids(const struct table *table, const struct column *ids[2])
{
    size_t found = 0;
    for (size_t i = 0; i < table->foreign_key_count; i++) {
        const struct foreign_key *link = table->foreign_keys[i];
        if (link->from != table)
            continue;
        if (found == 2 || link->from_columns.count != 1)
            return false;
        ids[found++] = link->from_columns.items[0];
    }
    if (found < 2 || (is_key_column(table, ids[0]) && is_key_column(table, ids[1])))
        return false;
    for (const struct column *c = table->columns; c < table->columns + table->column_count; c++)
        if (c != ids[0] && c != ids[1] && !is_key_column(table, c) && c->category != 'D')
            return false;
    return true;
}

/*
 * concat() runs the type's output function. A cast could run anybody's code with the rights of
 * the function's owner, since anybody may put the function on a table of their own.
 */
static void add_texts(struct buf *sql, const struct column *const *columns, size_t count,
                      const char *row)
{
    bool escaped = count > 1 || !is_tame(columns[0]);
    buf_add_str(sql, escaped ? "replace(replace(replace(" : "");
    buf_add_str(sql, count > 1 ? "to_json(ARRAY[" : "");
    for (size_t i = 0; i < count; i++) {
        buf_printf(sql, "%sconcat(%s.", i ? ", " : "", row);
        quote_identifier(sql, columns[i]->name);
        buf_add_char(sql, ')');
    }
    buf_add_str(sql, count > 1 ? "])::text" : "");
    if (escaped)
        buf_add_str(sql,
                    " COLLATE \"C\", E'\\\\', E'\\\\\\\\'), E'\\n', E'\\\\n'), E'\\t', E'\\\\t')");
}

/* One row's line of an announcement. */
static void add_line(struct buf *sql, const struct table *table, bool listed, const char *row)
{
    if (table->key.count == 0) {
        buf_add_str(sql, "''::text");
        return;
    }
    add_texts(sql, table->key.items, table->key.count, row);
    const struct column *ids[2];
    bool junction = listed && find_linked_ids(table, ids);
    for (size_t i = 0; junction && i < 2; i++) {
        buf_add_str(sql, " || E'\\t' || ");
        add_texts(sql, &ids[i], 1, row);
    }
}

/* They are in the body so that retyping a key gives a new function: plans keep the old type. */
static void add_types(struct buf *sql, const struct table *table)
{
    buf_add_str(sql, table->key.count ? "" : "none");
    for (size_t i = 0; i < table->key.count; i++) {
        buf_add_str(sql, i ? ", " : "");
        quote_json_str(sql, table->key.items[i]->type_name);
    }
    buf_add_str(sql, spelling_depends_on_settings(table) ? ", spelled portably" : "");
}

static void fill_blank(struct buf *sql, const char *blank, const struct table *table, bool listed)
{
    if (strncmp(blank, "key ", 4) == 0)
        add_line(sql, table, listed, blank + 4);
    else if (strcmp(blank, "types") == 0)
        add_types(sql, table);
    else if (strcmp(blank, "listed") == 0)
        buf_add_str(sql, listed ? "true" : "false");
    else
        buf_add_uint(sql, table->key.count ? MAX_LISTED_ROWS : 0);
}

static void write_body(struct buf *body, const struct table *table, bool listed)
{
    const char *rest = asset_text("server/cdc/sql/trigger.sql");
    for (const char *open; (open = strstr(rest, "{{"));) {
        const char *close = strstr(open, "}}");
        assert(close);
        char *blank = mem_strndup(open + 2, (size_t)(close - open) - 2);
        buf_add(body, rest, (size_t)(open - rest));
        fill_blank(body, blank, table, listed);
        free(blank);
        rest = close + 2;
    }
    buf_add_str(body, rest);
}

void trigger_set_init(struct trigger_set *set, const struct table *relation, bool listed,
                      bool replicated)
{
    /* Statement triggers miss writes that name a partition or a parent, and replicated ones. */
    bool in_family =
        relation->kind == TABLE_PARTITIONED || relation->parent || relation->storage_count > 1;
    *set = (struct trigger_set){
        .relation = relation, .per_row = in_family || replicated, .function = "capture_"};
    write_body(&set->body, key_owner(relation), listed);
    write_digest(set->function + strlen(set->function), buf_str(&set->body));
}

void trigger_set_fini(struct trigger_set *set)
{
    buf_fini(&set->body);
}

bool trigger_set_is_installed(const struct trigger_set *set, const char *installed)
{
    struct buf expected = {0};
    for (const struct trigger_kind *kind = kinds_of(set); kind->name; kind++)
        buf_printf(&expected, "%d %s ", kind->type, set->function);
    bool same = strcmp(buf_str(&expected), installed) == 0;
    buf_fini(&expected);
    return same;
}

/* Creating a partition copies the row trigger, and for that its owner needs EXECUTE. */
void trigger_set_add_function_sql(struct buf *sql, const struct trigger_set *set)
{
    bool portable = spelling_depends_on_settings(key_owner(set->relation));
    buf_printf(sql,
               "CREATE OR REPLACE FUNCTION rowcast.%s() RETURNS trigger\n"
               "LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp\n"
               "%sAS $%s$%s$%s$;\n"
               "GRANT EXECUTE ON FUNCTION rowcast.%s() TO PUBLIC;\n",
               set->function, portable ? PORTABLE_OUTPUT_SETTINGS("\n") : "", set->function,
               buf_str(&set->body), set->function, set->function);
}

/* Attaching a partition fails if it has a trigger named like its new parent's row trigger. */
static void add_name(struct buf *names, const struct trigger_set *set,
                     const struct trigger_kind *kind)
{
    char digest[DIGEST_DIGITS + 1];
    write_digest(digest, set->relation->sql_name);
    buf_printf(names, "rowcast_live_%s", kind->name);
    if (kind == row_kinds)
        buf_printf(names, "_%.8s", digest);
    buf_add_char(names, ' ');
}

static size_t add_drops(struct buf *sql, const char *relation_sql, const char *existing,
                        const struct buf *kept)
{
    size_t dropped = 0;
    for (const char *space; (space = strchr(existing, ' ')); existing = space + 1) {
        int len = (int)(space - existing) + 1;
        if (memmem(buf_str(kept), kept->len, existing, (size_t)len))
            continue;
        buf_printf(sql, "DROP TRIGGER IF EXISTS %.*sON %s;\n", len, existing, relation_sql);
        dropped++;
    }
    return dropped;
}

size_t triggers_add_drop_sql(struct buf *sql, const char *relation_sql, const char *existing)
{
    return add_drops(sql, relation_sql, existing, &(struct buf){0});
}

/* Replacing a trigger, unlike dropping it, does not wait for readers. */
void trigger_set_add_install_sql(struct buf *sql, const struct trigger_set *set,
                                 const char *existing)
{
    const char *relation = set->relation->sql_name;
    struct buf names = {0};
    for (const struct trigger_kind *kind = kinds_of(set); kind->name; kind++) {
        size_t at = names.len;
        add_name(&names, set, kind);
        buf_printf(sql,
                   "CREATE OR REPLACE TRIGGER %sAFTER %s ON %s\n"
                   "    %s EXECUTE FUNCTION rowcast.%s();\n"
                   "ALTER TABLE %s ENABLE ALWAYS TRIGGER %s;\n",
                   names.data + at, kind->events, relation, kind->firing, set->function, relation,
                   names.data + at);
    }
    add_drops(sql, relation, existing, &names);
    buf_fini(&names);
}
