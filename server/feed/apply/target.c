#include "feed/apply/target.h"

#include "base/asset.h"
#include "base/log.h"
#include "base/quote.h"
#include "db/blocking.h"
#include "feed/encoding.h"
#include "feed/install.h"

bool target_open(struct target *target, const char *url, const struct settings *settings,
                 struct error *err)
{
    PGconn *conn = target->pipeline.conn = db_connect(url, "rowcast apply", DB_LINK_PLAIN, err);
    if (!conn)
        return false;

    /* A send that blocked could not notice a link that has gone silent. */
    if (PQsetnonblocking(conn, true) != 0)
        return db_error(err, conn, NULL);
    if (!feed_install(conn, err))
        return false;
    feed_mend_grants(conn, &settings->client_roles);

    return encoding_allow_raw(conn, err) &&
           db_run(conn, asset_text("server/feed/apply/sql/session.sql"), err);
}

void target_forget_tables(struct target *target)
{
    HASH_CLEAR(hh, target->tables);
    arena_fini(&target->arena);
}

void target_close(struct target *target)
{
    target_forget_tables(target);
    pipeline_fini(&target->pipeline);
    buf_fini(&target->scratch);
    buf_fini(&target->raw_line);
}

bool target_parse(struct target *target, struct record *record, const char *line, size_t len,
                  struct error *err)
{
    if (!record_parse(record, line, len, err))
        return false;
    if (!record->raw.len)
        return true;
    if (encoding_is_raw(target->pipeline.conn))
        return record_parse_raw(record, &target->raw_line, err);

    struct buf position = {0};
    position_add(&position, &record->position);
    log_warning("the event at %s has bytes that are not UTF-8, which only a SQL_ASCII target can "
                "hold; they become U+FFFD",
                position.data);
    buf_fini(&position);
    return true;
}

PGresult *target_query(struct target *target, const char *sql, int param_count,
                       const char *const *params, struct error *err)
{
    PGconn *conn = target->pipeline.conn;
    if (!pipeline_drain(&target->pipeline, err))
        return NULL;
    if (PQtransactionStatus(conn) == PQTRANS_IDLE)
        return db_query_pinned(conn, sql, param_count, params, err);
    if (!db_run(conn, "SET LOCAL search_path = pg_catalog, pg_temp", err))
        return NULL;
    PGresult *result = db_query_pinned(conn, sql, param_count, params, err);
    if (result && db_run(conn, "SET LOCAL search_path TO DEFAULT", err))
        return result;
    PQclear(result);
    return NULL;
}

static bool load_columns(struct target *target, struct target_table *table, struct error *err)
{
    enum {
        JSON_NAME,
        SQL_NAME,
        EQUALS,
        BEFORE,
        AFTER,
        CAST,
        IS_JSON,
        TAKES_JSON,
        TAKES_JSON_NULL,
        GENERATED,
        IDENTITY,
        IS_KEY
    };
    struct arena *arena = &target->arena;
    PGresult *rows = target_query(target, asset_text("server/feed/apply/sql/columns.sql"),
                                  PARAMS(number_text(table->oid).text), err);
    table->column_count = (size_t)PQntuples(rows);
    table->columns = ARENA_NEW(arena, struct target_column, table->column_count);
    for (int row = 0; row < PQntuples(rows); row++) {
        table->has_loose_identity |= db_flag(rows, row, IDENTITY) && !db_flag(rows, row, IS_KEY);
        table->columns[row] = (struct target_column){
            .json_name = json_span_of(arena_strdup(arena, PQgetvalue(rows, row, JSON_NAME))),
            .sql_name = arena_strdup(arena, PQgetvalue(rows, row, SQL_NAME)),
            .equals = arena_strdup(arena, PQgetvalue(rows, row, EQUALS)),
            .before_param = arena_strdup(arena, PQgetvalue(rows, row, BEFORE)),
            .after_param = arena_strdup(arena, PQgetvalue(rows, row, AFTER)),
            .cast = arena_strdup(arena, PQgetvalue(rows, row, CAST)),
            .is_json = db_flag(rows, row, IS_JSON),
            .takes_json = db_flag(rows, row, TAKES_JSON),
            .takes_json_null = db_flag(rows, row, TAKES_JSON_NULL),
            .generated = db_flag(rows, row, GENERATED),
            .always_identity = db_flag(rows, row, IDENTITY),
        };
    }
    return db_ok(rows);
}

enum { OID, NAME, IS_PLAIN, HAS_DEFERRABLE, OBSTACLE };

static bool check_table(const PGresult *row, const char *schema, const char *name,
                        struct error *err)
{
    if (!PQntuples(row))
        return error_set(err, ERR_FAILED, "create it there, with pg_dump --schema-only for example",
                         "the target has no table %s.%s", schema, name);
    if (db_text(row, 0, OBSTACLE))
        return error_set(err, ERR_FAILED,
                         "use a role that may set session_replication_role (a superuser, or GRANT "
                         "SET ON PARAMETER session_replication_role), or remove it from the target",
                         "%s would act on the rows written to %s", PQgetvalue(row, 0, OBSTACLE),
                         PQgetvalue(row, 0, NAME));
    return true;
}

static struct target_table *load_table(struct target *target, const char *schema, const char *name,
                                       struct error *err)
{
    PGresult *row = target_query(target, asset_text("server/feed/apply/sql/table.sql"),
                                 PARAMS(schema, name), err);
    struct target_table *table = NULL;
    if (row && check_table(row, schema, name, err)) {
        table = ARENA_NEW(&target->arena, struct target_table, 1);
        table->oid = db_oid(row, 0, OID);
        table->name = arena_strdup(&target->arena, PQgetvalue(row, 0, NAME));
        table->only = db_flag(row, 0, IS_PLAIN) ? "ONLY " : "";
        table->has_deferrable = db_flag(row, 0, HAS_DEFERRABLE);
    }
    PQclear(row);
    return table && load_columns(target, table, err) ? table : NULL;
}

struct target_table *target_table(struct target *target, const struct record *record,
                                  struct error *err)
{
    struct buf *names = &target->scratch;
    buf_truncate(names, 0);
    bool valid = json_span_decode(names, record->schema);
    buf_add_char(names, '\0');
    size_t name_at = names->len;
    if (!valid || !json_span_decode(names, record->table)) {
        error_fill(err, ERR_FAILED, NULL, "the table's name is not a valid string");
        return NULL;
    }
    struct target_table *table;
    HASH_FIND(hh, target->tables, names->data, names->len, table);
    if (table || !(table = load_table(target, names->data, names->data + name_at, err)))
        return table;
    const char *key = arena_copy(&target->arena, names->data, names->len);
    HASH_ADD_KEYPTR(hh, target->tables, key, names->len, table);
    return table;
}

static struct target_column *find_spelled(const struct target_table *table, struct json_span name,
                                          size_t start)
{
    for (size_t i = 0; i < table->column_count; i++) {
        struct target_column *column = &table->columns[(start + i) % table->column_count];
        if (json_span_equals(column->json_name, name))
            return column;
    }
    return NULL;
}

struct target_column *target_column(const struct target_table *table, struct json_span name,
                                    const struct target_column *previous)
{
    struct target_column *column =
        find_spelled(table, name, previous ? (size_t)(previous - table->columns) + 1 : 0);
    if (column)
        return column;
    /* Another program may have written the line again, with other escapes. */
    struct buf text = {0};
    struct buf respelled = {0};
    if (json_span_decode(&text, name)) {
        quote_json(&respelled, buf_str(&text), text.len);
        column = find_spelled(table, json_span_of(respelled.data), 0);
    }
    buf_fini(&text);
    buf_fini(&respelled);
    return column;
}
