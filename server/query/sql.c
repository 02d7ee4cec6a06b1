#include "query/sql.h"

#include "base/quote.h"
#include "query/column_guard.h"
#include "query/lookup.h"
#include "query/relationship.h"

enum { MAX_SQL_BYTES = 512 * 1024 };

void sql_add(struct sql *sql, const char *text)
{
    buf_add_str(&sql->text, text);
}

void sql_add_param(struct sql *sql, const char *value)
{
    size_t index = 0;
    while (index < sql->params.count && sql->params.items[index] != value)
        index++;
    if (index == sql->params.count)
        VEC_PUSH(&sql->params, value);
    sql_printf(sql, "$%zu", index + 1);
}

/* The alias may name a subquery, whose row has the right columns but no type of its own. */
void sql_add_row_call(struct sql *sql, const struct function *function, int depth)
{
    sql_printf(sql, "%s((t%d.*)::%s)", function->sql_name, depth, function->arguments[0].type_sql);
}

void sql_add_column(struct sql *sql, char prefix, int depth, const struct column *column)
{
    if (column->function) {
        sql_add_row_call(sql, column->function, depth);
        return;
    }
    sql_printf(sql, "%c%d.", prefix, depth);
    quote_identifier(&sql->text, column->name);
}

void sql_add_equality(struct sql *sql, struct sql_column left, struct sql_column right)
{
    const struct overload *own =
        left.column->type == right.column->type
            ? column_find_overload(left.column, "=", sql->query->role_index)
            : NULL;
    sql_add_column(sql, left.prefix, left.depth, left.column);
    operator_add(&sql->text, left.column, own, "=");
    sql_add_column(sql, right.prefix, right.depth, right.column);
    operator_end(&sql->text, own, false);
}

const struct overload *sql_find_overload(const struct sql *sql, const struct field *field,
                                         const char *name)
{
    return field->path ? NULL : column_find_overload(field->column, name, sql->query->role_index);
}

void sql_add_readable_columns(struct sql *sql, const struct node *node)
{
    if (may_read_whole_rows(sql->query, node->table)) {
        sql_printf(sql, "t%d.*", node->depth);
        return;
    }
    const char *separator = "";
    for (size_t i = 0; i < node->table->column_count; i++) {
        if (!query_may_read(sql->query, &node->table->columns[i]))
            continue;
        sql_add(sql, separator);
        sql_add_column(sql, 't', node->depth, &node->table->columns[i]);
        separator = ", ";
    }
    sql_add(sql, *separator ? "" : "NULL");
}

static void add_join(struct sql *sql, const struct hop *hop, char source, char target, int depth)
{
    for (size_t i = 0; i < hop->key->from_columns.count; i++) {
        sql_add(sql, i ? " AND " : "");
        sql_add_equality(sql, (struct sql_column){target, depth, hop_target_columns(hop)->items[i]},
                         (struct sql_column){source, source == 'j' ? depth : depth - 1,
                                             hop_source_columns(hop)->items[i]});
    }
}

void sql_add_target_join(struct sql *sql, const struct node *embed)
{
    const struct relationship *relationship = &embed->relationship;
    char source = relationship->to_junction.key ? 'j' : 't';
    add_join(sql, &relationship->to_target, source, 't', embed->depth);
}

void sql_add_junction_join(struct sql *sql, const struct node *embed)
{
    add_join(sql, &embed->relationship.to_junction, 't', 'j', embed->depth);
}

bool sql_is_too_long(const struct sql *sql)
{
    return sql->text.len > MAX_SQL_BYTES;
}

const char *sql_take(struct sql *sql, struct arena *arena)
{
    if (sql_is_too_long(sql)) {
        error_fill(sql->query->err, ERR_BAD_QUERY, "split it into several queries",
                   "the query is too complex: its SQL would be over %d bytes", MAX_SQL_BYTES);
        return NULL;
    }
    const char *text = sql->guards
                           ? guard_cache_add(sql->guards, arena, buf_str(&sql->text))
                           : column_guard_add(arena, sql->query->catalog, buf_str(&sql->text));
    buf_truncate(&sql->text, 0);
    return text;
}

const char **sql_copy_params(const struct sql *sql, struct arena *arena)
{
    const char **params = ARENA_NEW(arena, const char *, sql->params.count);
    for (size_t i = 0; i < sql->params.count; i++)
        params[i] = arena_strdup(arena, sql->params.items[i]);
    return params;
}

void sql_fini(struct sql *sql)
{
    buf_fini(&sql->text);
    VEC_FINI(&sql->params);
}
