/*
 * A request is one transaction under the caller's identity. A read takes one round trip. A write
 * takes two: before it commits, its result is checked and capture is told which keys it changed.
 *
 * The statement is planned anew each time, but the helpers that it calls keep their plans. A write
 * drops those first. A read is run again without them if the policies, helpers or rights turn out
 * to differ from the catalog's (versions.h, rights.h).
 *
 * A request that meets a migration's lock rolls back, gives up its connection and starts again
 * (lock_watch.h), until the query timeout.
 *
 * A request whose client hangs up is dropped if it waits, and cancelled if it runs. Only a commit
 * that is under way is left to finish.
 */
#include "api/client_user.h"
#include "api/rest/call.h"
#include "base/asset.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/metrics.h"
#include "query/refusal.h"

#include <jansson.h>
#include <sys/param.h>

enum { LARGE_BYTES = 64 * 1024 };
enum { MIN_PAUSE_US = 10000, MAX_PAUSE_US = 200000 };

static void call_free(struct rest_call *call)
{
    request_release(&call->queued);
    if (call->user)
        user_remove_connection(call->user);
    user_unref(call->user);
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

/* Nobody reads the response, but the exchange must get one. */
static void drop(struct rest_call *call)
{
    enum { CLIENT_CLOSED_REQUEST = 499 };
    http_respond(call->exchange, CLIENT_CLOSED_REQUEST, "text/plain", "", 0);
    call_free(call);
}

static void on_abandoned(void *context)
{
    struct rest_call *call = context;
    if (request_withdraw(&call->queued))
        drop(call);
    else if (call->conn && !call->is_committing)
        db_conn_interrupt(call->conn);
}

static void refuse_for_database(struct rest_call *call, const struct error *err)
{
    call->err = *err;
    if (err->code == ERR_UNKNOWN_COLUMN || err->code == ERR_UNKNOWN_TABLE)
        engine_check_schema(call->rest->engine);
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
        [ACTION_CALL] = CHANGE_EVERYTHING,
    };
    if (PQgetisnull(call->result, 0, STATEMENT_TRANSACTION))
        return;
    enum change_kind kind = kinds[call->request.action];
    add_keyed_write(call, kind, STATEMENT_KEYS);
    add_keyed_write(call, CHANGE_UPDATE, STATEMENT_MERGED_KEYS);
    if (!call->write_count)
        add_write(call, PQgetisnull(call->result, 0, STATEMENT_KEYS) ? CHANGE_EVERYTHING : kind);
}

/* Giving way to locks */

/* A lock timeout in a write is the application's own doing, as with NOWAIT. */
static bool gave_way(const struct rest_call *call, const struct error *err)
{
    if (err->code == ERR_TABLE_LOCKED)
        return call->request.action == ACTION_READ || strcmp(err->sqlstate, "40P01") == 0;
    return err->code == ERR_QUERY_TIMEOUT && call->lock_watch.has_cancelled;
}

static void retry_or_refuse(struct rest_call *call, const struct error *err)
{
    struct rest *rest = call->rest;
    if (!gave_way(call, err) || http_is_abandoned(call->exchange)) {
        refuse_for_database(call, err);
        return;
    }
    int64_t waited_us = clock_us() - call->started_us;
    if (waited_us > rest->settings->query_timeout_ms * 1000) {
        rest_fail(call, ERR_QUERY_TIMEOUT, "57014", "try again once the migration has ended",
                  "a table stayed locked for longer than the query timeout");
        refuse(call);
        return;
    }

    request_release(&call->queued);
    call->conn = NULL;
    call->is_committing = false;
    PQclear(call->result);
    call->result = NULL;
    call->write_count = 0;

    int64_t pause_us = MIN_PAUSE_US + waited_us / 4;
    request_queue_add(&rest->queue, &call->queued, call->user, MIN(pause_us, MAX_PAUSE_US));
}

/* The transaction */

static void on_watch_stopped(struct lock_watch *watch);

static void on_batch_done(void *context, const struct error *err)
{
    struct rest_call *call = context;
    call->batch_failed = err != NULL;
    if (err)
        call->err = *err;
    lock_watch_stop(&call->lock_watch, on_watch_stopped);
}

static void flush_watched(struct rest_call *call, enum lock_watch_mode mode)
{
    db_flush(call->conn, on_batch_done, call);
    lock_watch_start(&call->lock_watch, capture_side_conn(engine_capture(call->rest->engine)),
                     mode);
}

static void on_committed(struct rest_call *call, const struct error *err)
{
    if (err && err->code == ERR_UNAVAILABLE) {
        rest_fail(call, ERR_UNAVAILABLE, NULL, "read the rows before trying again",
                  "the database was lost during the commit, so the write may have taken effect");
        refuse(call);
        return;
    }
    if (err) {
        retry_or_refuse(call, err);
        return;
    }
    for (size_t i = 0; i < call->write_count; i++)
        capture_write_committed(engine_capture(call->rest->engine), &call->writes[i]);
    answer(call);
}

static void commit(struct rest_call *call)
{
    call->is_committing = true;
    collect_writes(call);
    for (size_t i = 0; i < call->write_count; i++)
        capture_write_pending(engine_capture(call->rest->engine), call->conn, &call->writes[i]);
    db_end(call->conn, "COMMIT");

    /* A helper or trigger may have kept this user's values. A pooler's backend is not ours alone.
     */
    if (call->statement.sets_settings || !db_conn_is_pooled(call->conn))
        db_reset_settings(call->conn);
    flush_watched(call, WATCH_COMMIT);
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

static void on_executed(struct rest_call *call, const struct error *err)
{
    if (http_is_abandoned(call->exchange))
        drop(call);
    else if (call->rules_moved || call->rights.failed)
        execute_with_fresh_plans(call);
    else if (err)
        retry_or_refuse(call, err);
    else if (!rest_check_result(call))
        refuse(call);
    else if (call->request.action == ACTION_READ || call->rolls_back)
        answer(call);
    else
        commit(call);
}

static void on_watch_stopped(struct lock_watch *watch)
{
    struct rest_call *call = CONTAINER_OF(watch, struct rest_call, lock_watch);
    struct error failure = call->err;
    if (watch->mode == WATCH_COMMIT)
        on_committed(call, call->batch_failed ? &failure : NULL);
    else
        on_executed(call, call->batch_failed ? &failure : NULL);
}

static void keep_result(void *context, PGresult *result)
{
    struct rest_call *call = context;
    call->result = result;
}

static enum lock_watch_mode watch_mode(const struct rest_call *call)
{
    if (call->request.action != ACTION_READ)
        return WATCH_WRITE;
    return call->statement.traps_errors ? WATCH_PATIENT_READ : WATCH_HASTY_READ;
}

static void send_settings(struct rest_call *call)
{
    struct number_text timeout_ms = number_text(call->rest->settings->query_timeout_ms);
    const char *const params[] = {timeout_ms.text,
                                  watch_mode(call) == WATCH_HASTY_READ ? "1" : "0"};
    struct db_statement statement = {
        .sql = asset_text("server/api/rest/settings.sql"),
        .params = params,
        .param_count = COUNT_OF(params),
        .prepare = true,
    };
    call->lock_watch.conn = call->conn;
    call->lock_watch.pid = db_conn_backend_pid(call->conn);
    db_send(call->conn, &statement, lock_watch_note_backend, &call->lock_watch);
    if (!call->lock_watch.pid)
        db_request_replies(call->conn);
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
    db_begin(conn, call->statement.begin_sql);
    send_settings(call);
    if (call->statement.fresh_plans) {
        db_conn_distrust_plans(conn);
    } else {
        rights_check_begin(&call->rights, conn, &call->catalog->rights);
        send_version_check(call);
    }
    rest_assume_identity(call);
    struct db_statement statement = {
        .sql = call->statement.sql,
        .params = call->statement.params,
        .param_count = call->statement.param_count,
    };
    db_send(conn, &statement, keep_result, call);
    /* The deferred constraints must still be seen to hold. */
    if (call->rolls_back && !reads)
        db_send_sql(conn, "SET CONSTRAINTS ALL IMMEDIATE");
    rest_ask_response_settings(call);
    if (!call->statement.fresh_plans)
        rights_check_end(&call->rights, conn);
    if (reads)
        db_end(conn, call->statement.sets_settings ? "ROLLBACK" : "COMMIT");
    flush_watched(call, watch_mode(call));
}

static void on_acquired(void *context, struct db_conn *conn, const struct error *err)
{
    struct rest_call *call = context;
    if (http_is_abandoned(call->exchange)) {
        drop(call);
        return;
    }
    if (err) {
        /* libpq's message names the database's address and login. */
        log_failure(LEVEL_DEBUG, "refusing a request", err);
        rest_fail(call, ERR_UNAVAILABLE, NULL, "try again shortly",
                  "the database cannot be reached");
        refuse(call);
        return;
    }

    call->conn = conn;
    if (!call->started_us)
        call->started_us = clock_us();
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

static bool count_for_user(struct rest_call *call)
{
    if (request_queue_is_full(&call->rest->queue))
        return rest_fail(call, ERR_UNAVAILABLE, NULL, "try again, or raise ROWCAST_POOL_SIZE",
                         "too many requests are waiting for the database");

    struct user *user = client_user(engine_users(call->rest->engine), call->identity,
                                    &http_request(call->exchange)->client);
    if (user_add_connection(user, &call->err)) {
        call->user = user;
        return true;
    }
    /* To an HTTP client, 503 would blame the server. */
    call->err.code = ERR_RATE_LIMITED;
    user_unref(user);
    return false;
}

/* The queue's length bounds the small requests, and large ones never keep them out. */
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
    if (stopping || http_is_abandoned(call->exchange))
        drop(call);
    else if (call->statement.sql && hold(call, call->statement.query.arena.bytes))
        request_queue_add(&call->rest->queue, &call->queued, call->user, 0);
    else
        refuse(call);
}

static bool begin_query(struct rest_call *call)
{
    struct catalog *catalog = engine_catalog(call->rest->engine);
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
    call->queued = (struct queued_request){.on_acquired = on_acquired, .context = call};
    http_on_abandoned(exchange, on_abandoned, call);
    metric_add(METRIC_REST_REQUESTS, 1);

    size_t body_len = http_request(exchange)->body_len;
    if (!begin_query(call) || !count_for_user(call) || !rest_read_request(call, table) ||
        !hold(call, body_len)) {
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
    request_queue_init(&rest->queue, loop, engine_scheduler(rest->engine), rest->pool);
    worker_init(&rest->compiler, loop);
}
