#include "feed/session.h"

#include "db/migrate.h"

#include <inttypes.h>
#include <stdio.h>

struct number_text number_text(int64_t number)
{
    struct number_text spelled;
    (void)snprintf(spelled.text, sizeof spelled.text, "%" PRId64, number);
    return spelled;
}

int64_t result_number(const PGresult *result, int row, int column)
{
    return strtoll(PQgetvalue(result, row, column), NULL, 10);
}

bool result_flag(const PGresult *result, int row, int column)
{
    return *PQgetvalue(result, row, column) == 't';
}

const char *result_text(const PGresult *result, int row, int column)
{
    return PQgetisnull(result, row, column) ? NULL : PQgetvalue(result, row, column);
}

bool result_ok(PGresult *result)
{
    bool ok = result != NULL;
    PQclear(result);
    return ok;
}

bool session_begin(PGconn *conn, struct error *err)
{
    return db_run(conn,
                  "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0;"
                  "SELECT set_config('synchronous_commit', 'on', true)"
                  " WHERE current_setting('synchronous_commit') = 'off'",
                  err);
}

bool session_end(PGconn *conn, bool ok, struct error *err)
{
    if (ok)
        return db_run(conn, "COMMIT", err);
    if (PQtransactionStatus(conn) != PQTRANS_ACTIVE)
        PQclear(PQexec(conn, "ROLLBACK"));
    return false;
}

static PGresult *commit_with(PGconn *conn, PGresult *result, struct error *err)
{
    if (session_end(conn, result != NULL, err))
        return result;
    PQclear(result);
    return NULL;
}

PGresult *session_transact(PGconn *conn, const char *sql, int param_count,
                           const char *const *params, struct error *err)
{
    bool begun = session_begin(conn, err);
    return commit_with(conn, begun ? db_query(conn, sql, param_count, params, err) : NULL, err);
}

PGresult *session_provision(PGconn *conn, const char *sql, int param_count,
                            const char *const *params, struct error *err)
{
    bool begun = db_run(conn, MIGRATE_BEGIN_SQL "SET LOCAL lock_timeout = '100ms'", err);
    return commit_with(conn, begun ? db_query(conn, sql, param_count, params, err) : NULL, err);
}

static uint64_t big_endian(const char *bytes, size_t len)
{
    uint64_t number = 0;
    for (size_t i = 0; i < len; i++)
        number = number << 8 | (unsigned char)bytes[i];
    return number;
}

struct copy_field copy_row_field(struct copy_row *row)
{
    uint32_t len = (uint32_t)big_endian(row->next, 4);
    row->next += 4;
    if (len == UINT32_MAX)
        return (struct copy_field){0};
    row->next += len;
    return (struct copy_field){row->next - len, len};
}

uint64_t copy_row_number(struct copy_row *row)
{
    struct copy_field field = copy_row_field(row);
    return big_endian(field.data, field.len);
}

static bool finish_copy(PGconn *conn, struct error *err)
{
    bool ok = true;
    for (PGresult *result; (result = PQgetResult(conn)); PQclear(result)) {
        ExecStatusType status = PQresultStatus(result);
        if (ok && status != PGRES_COMMAND_OK)
            ok = db_error(err, conn, status == PGRES_COPY_OUT ? NULL : result);
        if (status == PGRES_COPY_OUT) {
            PQclear(result);
            break;
        }
    }
    return ok;
}

/* Each message is one row. The first has the file's header in front; the last has no fields. */
static bool read_copy(PGconn *conn, copy_row_fn *on_row, void *context, struct error *err)
{
    enum { HEADER_BYTES = 19, FIELD_COUNT_BYTES = 2 };
    char *data;
    int len;
    for (int skip = HEADER_BYTES; (len = PQgetCopyData(conn, &data, false)) > 0; skip = 0) {
        struct copy_row row = {data + skip + FIELD_COUNT_BYTES};
        bool ok = len <= skip + FIELD_COUNT_BYTES || on_row(context, &row, err);
        PQfreemem(data);
        if (!ok)
            return false;
    }
    return finish_copy(conn, err);
}

bool session_copy(PGconn *conn, const char *query, copy_row_fn *on_row, void *context,
                  struct error *err)
{
    struct buf sql = {0};
    buf_printf(&sql, "COPY (%s) TO STDOUT (FORMAT binary)", query);
    bool started = db_run(conn, sql.data, err);
    buf_fini(&sql);
    return started && read_copy(conn, on_row, context, err);
}
