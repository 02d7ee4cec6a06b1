#include "query/refusal.h"

/*
 * Plain SQL cannot raise an error, and at application level Rowcast owns no function that could.
 * So a guard reads a setting that does not exist, whose name comes back in the message.
 */
#define ROWS_TRIPWIRE "rowcast_limit.rows"
#define BYTES_TRIPWIRE "rowcast_limit.bytes"
#define UNDEFINED_OBJECT "42704"
#define SO_FAR_EXCEEDS "OVER (ROWS UNBOUNDED PRECEDING) OPERATOR(pg_catalog.>)"

bool refusal_too_many_rows(const struct settings *settings, struct error *err)
{
    return error_set(err, ERR_TOO_MANY_ROWS, "add a filter or a limit, or raise ROWCAST_MAX_ROWS",
                     "the result has more than %ld rows", settings->max_rows);
}

bool refusal_too_large(const struct settings *settings, struct error *err)
{
    return error_set(err, ERR_RESULT_TOO_LARGE,
                     "select fewer rows or columns, or raise ROWCAST_MAX_RESULT_BYTES",
                     "the result has more than %ld bytes", settings->max_result_bytes);
}

void refusal_add_guard(struct buf *sql, const struct settings *settings, const char *doc,
                       bool count_rows)
{
    buf_add_str(sql, "CASE");
    if (count_rows)
        buf_printf(sql,
                   " WHEN pg_catalog.row_number() " SO_FAR_EXCEEDS " %ld"
                   " THEN pg_catalog.current_setting('" ROWS_TRIPWIRE "')::json",
                   settings->max_rows);
    buf_printf(sql,
               " WHEN pg_catalog.sum(pg_catalog.octet_length(%s::text)) " SO_FAR_EXCEEDS " %ld"
               " THEN pg_catalog.current_setting('" BYTES_TRIPWIRE "')::json ELSE %s END",
               doc, settings->max_result_bytes, doc);
}

static bool is_listed_name(const struct catalog *catalog, const char *name, size_t len)
{
    const char *dot = memchr(name, '.', len);
    if (dot) {
        len -= (size_t)(dot + 1 - name);
        name = dot + 1;
    }
    for (size_t i = 0; i < catalog->table_count; i++) {
        const struct table *table = &catalog->tables[i];
        if (table->listed && strlen(table->name) == len && memcmp(table->name, name, len) == 0)
            return true;
    }
    return false;
}

/* Constraints are named after their tables by default: `secrets_owner_fkey`. */
static bool is_open_constraint(const struct catalog *catalog, const char *name, size_t len)
{
    size_t longest = 0;
    bool open = true;
    for (size_t i = 0; i < catalog->table_count; i++) {
        const struct table *table = &catalog->tables[i];
        size_t prefix = strlen(table->name);
        if (prefix >= len || name[prefix] != '_' || memcmp(table->name, name, prefix) != 0)
            continue;
        if (prefix > longest || (prefix == longest && table->listed))
            open = table->listed;
        longest = prefix > longest ? prefix : longest;
    }
    return open;
}

/* Where PostgreSQL's messages name relations: after `lead`, up to a quote or the end. */
static const struct mention {
    const char *lead;
    bool (*is_open)(const struct catalog *catalog, const char *name, size_t len);
} mentions[] = {
    {"table \"", is_listed_name},
    {"relation \"", is_listed_name},
    {"view \"", is_listed_name},
    {"constraint \"", is_open_constraint},
    {"denied for table ", is_listed_name},
    {"denied for view ", is_listed_name},
    {"denied for materialized view ", is_listed_name},
    {"denied for foreign table ", is_listed_name},
    {"denied for sequence ", is_open_constraint},
};

static void conceal(const struct catalog *catalog, char *text)
{
    for (const struct mention *mention = mentions; mention < mentions + COUNT_OF(mentions);
         mention++) {
        for (char *name = text; (name = strstr(name, mention->lead));) {
            name += strlen(mention->lead);
            size_t len = strcspn(name, "\"");
            if (!len || mention->is_open(catalog, name, len))
                continue;
            name[0] = '?';
            memmove(name + 1, name + len, strlen(name + len) + 1);
        }
    }
}

void refusal_explain(const struct catalog *catalog, const struct settings *settings,
                     struct error *err)
{
    bool undefined = strcmp(err->sqlstate, UNDEFINED_OBJECT) == 0;
    if (undefined && strstr(err->message, ROWS_TRIPWIRE)) {
        refusal_too_many_rows(settings, err);
    } else if (undefined && strstr(err->message, BYTES_TRIPWIRE)) {
        refusal_too_large(settings, err);
    } else if (err->sqlstate[0]) {
        conceal(catalog, err->message);
        conceal(catalog, err->detail);
        conceal(catalog, err->hint);
    }
}
