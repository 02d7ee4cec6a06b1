#include "cdc/provision/trigger_body.h"

#include "base/asset.h"
#include "base/quote.h"
#include "base/text.h"
#include "cdc/announcement.h"
#include "db/types.h"

#include <assert.h>

/* Its text needs no escaping. */
static bool is_tame(const struct column *column)
{
    return column->type == TYPE_INT2 || column->type == TYPE_INT4 || column->type == TYPE_INT8 ||
           column->type == TYPE_UUID;
}

bool key_spelling_depends_on_settings(const struct table *table)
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
    for (int i = 0; escaped && i < 3; i++)
        buf_add_str(sql, "pg_catalog.replace(");
    buf_add_str(sql, count > 1 ? "pg_catalog.concat(pg_catalog.to_json(ARRAY[" : "");
    for (size_t i = 0; i < count; i++) {
        buf_printf(sql, "%spg_catalog.concat(%s%s", i ? ", " : "", row, *row ? "." : "");
        quote_identifier(sql, columns[i]->name);
        buf_add_char(sql, ')');
    }
    buf_add_str(sql, count > 1 ? "]))" : "");
    if (escaped)
        buf_add_str(sql, " COLLATE pg_catalog.\"C\", E'\\\\', E'\\\\\\\\'), "
                         "E'\\n', E'\\\\n'), E'\\t', E'\\\\t')");
}

/* One row's line of an announcement. */
static void add_line(struct buf *sql, const struct table *table, bool listed, const char *row)
{
    if (table->key.count == 0) {
        buf_add_str(sql, "''::text");
        return;
    }
    const struct column *ids[2];
    bool junction = listed && find_linked_ids(table, ids);
    buf_add_str(sql, junction ? "pg_catalog.concat_ws(E'\\t', " : "");
    add_texts(sql, table->key.items, table->key.count, row);
    for (size_t i = 0; junction && i < 2; i++) {
        buf_add_str(sql, ", ");
        add_texts(sql, &ids[i], 1, row);
    }
    buf_add_str(sql, junction ? ")" : "");
}

static bool has_short_lines(const struct table *table)
{
    const struct column *ids[2];
    return table->key.count == 1 && is_tame(table->key.items[0]) && !find_linked_ids(table, ids);
}

/* They are in the body so that retyping a key gives a new function: plans keep the old type. */
static void add_types(struct buf *sql, const struct table *table)
{
    buf_add_str(sql, table->key.count ? "" : "none");
    for (size_t i = 0; i < table->key.count; i++) {
        buf_add_str(sql, i ? ", " : "");
        quote_json_str(sql, table->key.items[i]->type_name);
    }
    buf_add_str(sql, key_spelling_depends_on_settings(table) ? ", spelled portably" : "");
}

static int max_rows(const struct trigger_shape *shape)
{
    return shape->keyed_by->key.count ? MAX_LISTED_ROWS : 0;
}

/* An array of the lines for the `age`, "new" or "old", of the rows. */
static void add_lines(struct buf *sql, const struct trigger_shape *shape, const char *age)
{
    buf_add_str(sql, shape->per_row ? "ARRAY[" : "ARRAY(SELECT ");
    add_line(sql, shape->keyed_by, shape->listed, shape->per_row ? age : "t");
    if (shape->per_row)
        buf_add_char(sql, ']');
    else
        buf_printf(sql, " FROM %s_rows t LIMIT %d)", age, max_rows(shape) + 1);
}

/*
 * A statement that puts the one row's line into `payload`, and fails if there is not just one. It
 * runs on the writer's search path, where `t.id` would call id(t) once the column has been renamed.
 */
static void add_only_line(struct buf *sql, const struct trigger_shape *shape, const char *age)
{
    buf_add_str(sql, shape->per_row ? "payload := " : "SELECT ");
    add_line(sql, shape->keyed_by, shape->listed, shape->per_row ? age : "");
    if (!shape->per_row)
        buf_printf(sql, " INTO STRICT payload FROM %s_rows", age);
}

/* Arguments for concat(): an announcement up to its kind. */
static void add_head(struct buf *sql, const struct trigger_shape *shape)
{
    buf_printf(sql, "'1 ', %s, ' ', pg_catalog.pg_current_xact_id(), ' '",
               shape->per_row
                   ? "coalesce(pg_catalog.pg_partition_root(TG_RELID)::pg_catalog.oid, TG_RELID)"
                   : "TG_RELID");
}

static void add_deadline_test(struct buf *sql, const char *sequence)
{
    buf_printf(sql,
               "pg_catalog.int8gt(pg_catalog.pg_sequence_last_value('rowcast.%s'), " NOW_MS_SQL ")",
               sequence);
}

static bool take_blank(const char **at, const char *blank)
{
    bool found = text_starts_with(*at, blank);
    *at += found ? strlen(blank) : 0;
    return found;
}

/* Returns where the template goes on. */
static const char *fill_blank(struct buf *sql, const char *at, const struct trigger_shape *shape)
{
    if (take_blank(&at, "{{types}}"))
        add_types(sql, shape->keyed_by);
    else if (take_blank(&at, "{{new_keys}}"))
        add_lines(sql, shape, "new");
    else if (take_blank(&at, "{{old_keys}}"))
        add_lines(sql, shape, "old");
    else if (take_blank(&at, "{{max_rows}}"))
        buf_printf(sql, "%d", max_rows(shape));
    else if (take_blank(&at, "{{take new key}}"))
        add_only_line(sql, shape, "new");
    else if (take_blank(&at, "{{take old key}}"))
        add_only_line(sql, shape, "old");
    else if (take_blank(&at, "{{head}}"))
        add_head(sql, shape);
    else if (take_blank(&at, "{{is polled}}"))
        add_deadline_test(sql, "spill_polled_until");
    else if (take_blank(&at, "{{is read}}"))
        add_deadline_test(sql, "spill_read_until");
    else if (take_blank(&at, "{{if listed keys}}\n"))
        return shape->listed && max_rows(shape) ? at : strstr(at, "{{end listed keys}}");
    else if (take_blank(&at, "{{if long keys}}\n"))
        return has_short_lines(shape->keyed_by) ? strstr(at, "{{end long keys}}") : at;
    else if (take_blank(&at, "{{if unlisted}}\n"))
        return shape->listed ? strstr(at, "{{end unlisted}}") : at;
    else if (take_blank(&at, "{{end "))
        return strchr(at, '\n') + 1;
    else
        abort();
    return at;
}

void trigger_body_write(struct buf *body, const struct trigger_shape *shape)
{
    const char *rest = asset_text("server/cdc/sql/trigger.sql");
    for (const char *blank; (blank = strstr(rest, "{{"));) {
        buf_add(body, rest, (size_t)(blank - rest));
        rest = fill_blank(body, blank, shape);
        assert(rest);
    }
    buf_add_str(body, rest);
}
