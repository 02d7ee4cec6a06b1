/*
 * A request is one transaction under the caller's identity. A read takes one round trip. A write
 * takes two: before it commits, its result is checked and capture is told which keys it changed.
 *
 * The statement is planned anew each time, but the helpers that it calls keep their plans. A write
 * drops those first. A read is run again without them if the policies, helpers or rights turn out
 * to differ from the catalog's (versions.h, rights.h).
 */
#include "api/rest/call.h"
#include "base/asset.h"
#include "base/log.h"
#include "base/metrics.h"
#include "query/refusal.h"

#include <jansson.h>

enum { LARGE_BYTES = 64 * 1024 };

static void call_free(struct rest_call *call)
{
    if (call->conn)
        db_pool_release(call->rest->pool, call->conn);
    call->rest->held_bytes -= call->held_bytes;
    PQclear(call->result);
    statement_release(&call->statement);
    buf_fini(&call->applied);
    catalog_unref(call->catalog);
    identity_unref(call->identity);
    free(call);
}

static void refuse(struct rest_call *call)
{
    rest_respond_failure(call);
    call_free(call);
}

static void answer(struct rest_call *call)
{
    rest_respond(call);
    call_free(call);
}

static void refuse_for_database(struct rest_call *call, const struct error *err)
{
    call->err = *err;
    if (err->code == ERR_UNKNOWN_COLUMN || err->code == ERR_UNKNOWN_TABLE)
        hub_check_schema(call->rest->hub);
    /* Only PostgreSQL parses the whole body. */
    if (call->request.body && strcmp(err->sqlstate, "22P02") == 0 &&
        strstr(err->message, "for type json"))
        call->statement.query.postgrest_code = "PGRST102";
    refusal_explain(call->catalog, call->rest->settings, &call->err);
    refuse(call);
}

/* Telling capture */

static struct api_write *add_write(struct rest_call *call, enum change_kind kind)
{
    struct api_write *write = &call->writes[call->write_count++];
    *write = (struct api_write){
        .table = call->statement.query.root->table,
        .kind = kind,
        .transaction = strtoull(rest_result_text(call, STATEMENT_TRANSACTION), NULL, 10),
    };
    return write;
}

static void add_keyed_write(struct rest_call *call, enum change_kind kind, int column)
{
    struct arena *arena = &call->statement.query.arena;
    json_t *list = json_loads(rest_result_text(call, column), 0, NULL);
    size_t count = json_array_size(list);
    const char **keys = ARENA_NEW(arena, const char *, count);
    for (size_t i = 0; i < count; i++)
        keys[i] = arena_strdup(arena, json_string_value(json_array_get(list, i)));
    json_decref(list);
    if (!count)
        return;
    struct api_write *write = add_write(call, kind);
    write->keys = keys;
    write->key_count = count;
}

/*
 * Unknown keys cost a whole table only at application level: triggers or the WAL will bring them.
 */
static void collect_writes(struct rest_call *call)
{
    static const enum change_kind kinds[] = {
        [ACTION_INSERT] = CHANGE_INSERT,
        [ACTION_UPDATE] = CHANGE_UPDATE,
        [ACTION_DELETE] = CHANGE_DELETE,
    };
    if (PQgetisnull(call->result, 0, STATEMENT_TRANSACTION))
        return;
    enum change_kind kind = kinds[call->request.action];
    add_keyed_write(call, kind, STATEMENT_KEYS);
    add_keyed_write(call, CHANGE_UPDATE, STATEMENT_MERGED_KEYS);
    if (!call->write_count)
        add_write(call, PQgetisnull(call->result, 0, STATEMENT_KEYS) ? CHANGE_EVERYTHING : kind);
}

/* The transaction */

static void on_committed(void *context, const struct error *err)
{
    struct rest_call *call = context;
    if (err && err->code == ERR_UNAVAILABLE) {
        rest_fail(call, ERR_UNAVAILABLE, NULL, "read the rows before trying again",
                  "the database was lost during the commit, so the write may have taken effect");
        refuse(call);
        return;
    }
    if (err) {
        refuse_for_database(call, err);
        return;
    }
    for (size_t i = 0; i < call->write_count; i++)
        capture_write_committed(hub_capture(call->rest->hub), &call->writes[i]);
    answer(call);
}

static void commit(struct rest_call *call)
{
    collect_writes(call);
    for (size_t i = 0; i < call->write_count; i++)
        capture_write_pending(hub_capture(call->rest->hub), call->conn, &call->writes[i]);
    db_end(call->conn, "COMMIT");
    db_flush(call->conn, on_committed, call);
}

static void execute(struct rest_call *call);

static void execute_with_fresh_plans(struct rest_call *call)
{
    PQclear(call->result);
    call->result = NULL;
    call->rules_moved = call->rights.failed = false;
    call->statement.fresh_plans = true;
    if (db_conn_in_transaction(call->conn))
        db_send_sql(call->conn, "ROLLBACK");
    execute(call);
}

static void on_executed(void *context, const struct error *err)
{
    struct rest_call *call = context;
    if (call->rules_moved || call->rights.failed)
        execute_with_fresh_plans(call);
    else if (err)
        refuse_for_database(call, err);
    else if (!rest_check_result(call))
        refuse(call);
    else if (call->request.action == ACTION_READ)
        answer(call);
    else
        commit(call);
}

static void keep_result(void *context, PGresult *result)
{
    struct rest_call *call = context;
    call->result = result;
}

static void send_settings(struct rest_call *call)
{
    const char *timeout_ms =
        arena_printf(&call->statement.query.arena, "%ld", call->rest->settings->query_timeout_ms);
    struct db_statement statement = {
        .sql = asset_text("server/api/rest/settings.sql"),
        .params = &timeout_ms,
        .param_count = 1,
        .prepare = true,
    };
    db_send(call->conn, &statement, NULL, NULL);
}

static void on_versions(void *context, PGresult *result)
{
    struct rest_call *call = context;
    call->rules_moved = !db_flag(result, 0, VERSIONS_MATCH);
    PQclear(result);
}

/* Another caller's plan was made before this transaction, so its snapshot is recent enough. */
static void send_version_check(struct rest_call *call)
{
    struct db_statement check = version_check_statement(&call->statement.check);
    db_send(call->conn, &check, on_versions, call);
}

static void execute(struct rest_call *call)
{
    bool reads = call->request.action == ACTION_READ;
    struct db_conn *conn = call->conn;
    db_begin(conn, reads ? "BEGIN READ ONLY" : "BEGIN");
    send_settings(call);
    if (call->statement.fresh_plans) {
        db_conn_distrust_plans(conn);
    } else {
        rights_check_begin(&call->rights, conn, &call->catalog->rights);
        send_version_check(call);
    }
    identity_assume(conn, call->identity, call->statement.fresh_plans);
    struct db_statement statement = {
        .sql = call->statement.sql,
        .params = call->statement.params,
        .param_count = call->statement.param_count,
    };
    db_send(conn, &statement, keep_result, call);
    if (!call->statement.fresh_plans)
        rights_check_end(&call->rights, conn);
    if (reads)
        db_end(conn, "COMMIT");
    db_flush(conn, on_executed, call);
}

static void on_acquired(void *context, struct db_conn *conn, const struct error *err)
{
    struct rest_call *call = context;
    if (err) {
        /* libpq's message names the database's address and login. */
        log_failure(LEVEL_DEBUG, "refusing a request", err);
        rest_fail(call, ERR_UNAVAILABLE, NULL, "try again shortly",
                  "the database cannot be reached, or too many requests wait for it");
        refuse(call);
        return;
    }
    call->conn = conn;
    execute(call);
}

/* Admission */

bool rest_hold(struct rest *rest, size_t *held_bytes, size_t more)
{
    bool alone = rest->held_bytes == *held_bytes;
    if (!alone && rest->held_bytes + more > (size_t)rest->settings->max_total_queue_bytes)
        return false;
    rest->held_bytes += more;
    *held_bytes += more;
    return true;
}

/* The pool's queue bounds the small requests, and large ones never keep them out. */
static bool hold(struct rest_call *call, size_t bytes)
{
    return bytes < LARGE_BYTES || rest_hold(call->rest, &call->held_bytes, bytes) ||
           rest_fail(call, ERR_UNAVAILABLE, NULL, REST_FULL_HINT,
                     "too many large requests are waiting for the database");
}

static void compile(struct job *job)
{
    struct rest_call *call = CONTAINER_OF(job, struct rest_call, compilation);
    if (!statement_compile(&call->statement, &call->request))
        call->statement.sql = NULL;
}

static void on_compiled(struct job *job, bool stopping)
{
    struct rest_call *call = CONTAINER_OF(job, struct rest_call, compilation);
    if (stopping)
        rest_fail(call, ERR_UNAVAILABLE, NULL, "try again shortly", "the server is stopping");
    if (!stopping && call->statement.sql && hold(call, call->statement.query.arena.bytes))
        db_pool_acquire(call->rest->pool, DB_FOR_REQUEST, on_acquired, call);
    else
        refuse(call);
}

static bool begin_query(struct rest_call *call)
{
    struct catalog *catalog = hub_catalog(call->rest->hub);
    if (!catalog)
        return rest_fail(call, ERR_UNAVAILABLE, "PGRST002", "try again once /readyz answers 200",
                         "the database has not been reached yet");
    call->catalog = catalog_ref(catalog);
    call->statement.query = (struct query){
        .catalog = catalog,
        .settings = call->rest->settings,
        .role_index = call->identity->role_index,
        .err = &call->err,
    };
    return true;
}

void rest_run(struct rest *rest, struct http_exchange *exchange, const char *table,
              struct identity *identity)
{
    struct rest_call *call = mem_alloc(sizeof *call);
    call->rest = rest;
    call->exchange = exchange;
    call->identity = identity_ref(identity);
    call->compilation = (struct job){.run = compile, .on_done = on_compiled};
    metric_add(METRIC_REST_REQUESTS, 1);

    size_t body_len = http_request(exchange)->body_len;
    if (!begin_query(call) || !rest_read_request(call, table) || !hold(call, body_len)) {
        refuse(call);
    } else if (body_len >= LARGE_BYTES) {
        /* Finding the columns of a large body can take a second. */
        worker_submit(&rest->compiler, &call->compilation);
    } else {
        compile(&call->compilation);
        on_compiled(&call->compilation, false);
    }
}

void rest_start(struct rest *rest, struct ev_loop *loop)
{
    worker_init(&rest->compiler, loop);
}

void rest_stop(struct rest *rest)
{
    rest_turn_away_waiting(rest);
    worker_fini(&rest->compiler);
}
