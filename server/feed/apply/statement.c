#include "feed/apply/statement.h"

#include "feed/encoding.h"

static void begin(struct statement *statement, const char *verb, const char *only,
                  const struct target_table *table)
{
    statement->table = table;
    statement->offsets.count = 0;
    buf_truncate(&statement->values, 0);
    buf_truncate(&statement->sql, 0);
    buf_add_str(&statement->sql, verb);
    buf_add_str(&statement->sql, only);
    buf_add_str(&statement->sql, table->name);
}

void statement_begin(struct statement *statement, const char *verb,
                     const struct target_table *table)
{
    begin(statement, verb, table->only, table);
}

static void fail(struct statement *statement, const char *problem, struct json_span name,
                 const char *hint)
{
    if (!statement->failed)
        error_fill(&statement->failure, ERR_FAILED, hint, "column %.*s of %s %s", (int)name.len,
                   name.at, statement->table->name, problem);
    statement->failed = true;
}

static bool is_ascii(struct json_span text)
{
    while (text.len && (unsigned char)*text.at < 0x80)
        text.at++, text.len--;
    return !text.len;
}

/* The connection would convert the latest value from UTF-8, so it goes as a bytea. */
static void wrap_raw_value(struct statement *statement, size_t start)
{
    char *value = mem_strdup(buf_str(&statement->values) + start);
    buf_truncate(&statement->values, start);
    encoding_add_bytea(&statement->values, value, strlen(value));
    free(value);
}

/* `text` is the value's text form, which wins if it is there. */
static void add_param(struct statement *statement, const struct target_column *column,
                      struct json_span value, struct json_span text)
{
    struct json_span given = text.len ? text : value;
    bool null = json_span_is_null(given) && !column->takes_json_null;
    size_t start = statement->values.len;
    VEC_PUSH(&statement->offsets, null ? SIZE_MAX : start);
    if (*given.at != '"' || (column->takes_json && !text.len))
        buf_add(&statement->values, given.at, given.len);
    else if (!json_span_decode(&statement->values, given))
        fail(statement, "has a malformed string", column->json_name, "save the file as UTF-8");

    bool raw = statement->has_raw_values && !is_ascii(given);
    if (raw)
        wrap_raw_value(statement, start);
    buf_add_char(&statement->values, '\0');

    buf_add_str(&statement->sql, text.len ? "" : column->before_param);
    buf_add_str(&statement->sql, raw ? "pg_catalog.convert_from($" : "$");
    buf_add_uint(&statement->sql, statement->offsets.count);
    buf_add_str(&statement->sql, raw ? ", pg_catalog.getdatabaseencoding())" : "");
    buf_add_str(&statement->sql, text.len ? column->cast : column->after_param);
}

/*
 * Not every type has an equality, so both sides are spelled alike: as text where the event has
 * that, and else as JSON. jsonb cannot hold every json value, so those lose their white space
 * instead.
 */
static void add_same_value(struct statement *statement, const struct target_column *column,
                           struct json_span value, struct json_span text)
{
    const char *before = "coalesce(pg_catalog.to_jsonb(";
    const char *after = "), 'null')";
    if (text.len) {
        before = "pg_catalog.format('%L', ";
        after = ")";
    } else if (column->is_json) {
        before = "pg_catalog.translate(coalesce((";
        after = ")::text, 'null'), E' \\t\\r\\n', '')";
    }

    buf_printf(&statement->sql, "%s%s%s = %s", before, column->sql_name, after, before);
    add_param(statement, column, value, text);
    buf_add_str(&statement->sql, after);
}

static bool is_condition(enum clause clause)
{
    return clause == CLAUSE_EQUAL || clause == CLAUSE_SAME_IDENTITY || clause == CLAUSE_SAME_VALUE;
}

static void add_member(struct statement *statement, enum clause clause,
                       const struct target_column *column, struct json_span value,
                       struct json_span text)
{
    struct buf *sql = &statement->sql;
    if (clause == CLAUSE_SAME_VALUE) {
        add_same_value(statement, column, value, text);
        return;
    }
    if (clause != CLAUSE_VALUES)
        buf_add_str(sql, column->sql_name);
    if (clause == CLAUSE_SET_EXCLUDED) {
        buf_add_str(sql, " = excluded.");
        buf_add_str(sql, column->sql_name);
    } else if (clause != CLAUSE_NAMES && clause != CLAUSE_KEY_NAMES) {
        if (clause != CLAUSE_VALUES)
            buf_add_str(sql, is_condition(clause) ? column->equals : " = ");
        add_param(statement, column, value, text);
    }
}

static bool belongs_in(enum clause clause, const struct target_column *column)
{
    if (clause == CLAUSE_SAME_IDENTITY)
        return column->always_identity;
    if (clause == CLAUSE_SET || clause == CLAUSE_SET_EXCLUDED)
        return !column->generated && !column->always_identity;
    return !column->generated || (clause != CLAUSE_NAMES && clause != CLAUSE_VALUES);
}

bool statement_add(struct statement *statement, const char *text, enum clause clause,
                   struct image row)
{
    const char *separator = is_condition(clause) ? " AND " : ", ";
    const struct target_column *column = NULL;
    bool any = false;
    struct json_cursor cursor = json_span_enter(row.values);
    for (struct json_span name, value; json_cursor_next_member(&cursor, &name, &value);) {
        if (!(column = target_column(statement->table, name, column))) {
            fail(statement, "is not in the target", name, "add it there");
        } else if (belongs_in(clause, column)) {
            buf_add_str(&statement->sql, any ? separator : text);
            add_member(statement, clause, column, value, record_find_text(row.texts, name));
            any = true;
        }
    }
    /* A condition that is left out would match every row. */
    if (!any && clause == CLAUSE_EQUAL)
        fail(statement, "is missing from the event", json_span_of("of the key"), NULL);
    return any;
}

void statement_begin_insert(struct statement *statement, const struct target_table *table,
                            struct image row, struct image key)
{
    begin(statement, "INSERT INTO ", "", table);
    statement_add(statement, " (", CLAUSE_NAMES, row);
    statement_add(statement, ") OVERRIDING SYSTEM VALUE VALUES (", CLAUSE_VALUES, row);
    statement_add(statement, ") ON CONFLICT (", CLAUSE_KEY_NAMES, key);
    buf_add_char(&statement->sql, ')');
}

bool statement_send(struct statement *statement, struct pipeline *pipeline,
                    enum expectation expectation, struct error *err)
{
    if (statement->failed) {
        *err = statement->failure;
        return false;
    }
    statement->params.count = 0;
    VEC_EACH (offset, &statement->offsets)
        VEC_PUSH(&statement->params, *offset == SIZE_MAX ? NULL : statement->values.data + *offset);
    return pipeline_send(pipeline, statement->sql.data, (int)statement->params.count,
                         statement->params.items, expectation, err);
}

void statement_fini(struct statement *statement)
{
    buf_fini(&statement->sql);
    buf_fini(&statement->values);
    VEC_FINI(&statement->offsets);
    VEC_FINI(&statement->params);
}

const struct target_column *missing_value(const struct target_table *table,
                                          const struct record *record)
{
    const struct target_column *missing = NULL;
    struct json_cursor cursor = json_span_enter(record->unavailable);
    for (struct json_span name; json_cursor_next_item(&cursor, &name);) {
        const struct target_column *column = target_column(table, name, NULL);
        if (column && !column->generated && (!missing || column->generated_in_source))
            missing = column;
    }
    return missing;
}
