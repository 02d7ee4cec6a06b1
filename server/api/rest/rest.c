/*
 * A request is compiled, waits for its turn, and runs in a batch or in a transaction of its own.
 *
 * A request whose client hangs up is dropped if it waits, and cancelled if it runs. Only a commit
 * that is under way is left to finish, and a batch, which is short.
 */
#include "api/client_user.h"
#include "api/rest/call.h"
#include "base/log.h"
#include "base/metrics.h"

enum { LARGE_BYTES = 64 * 1024 };

static void on_abandoned(void *context)
{
    struct rest_call *call = context;
    if (request_withdraw(&call->queued))
        rest_drop(call);
    else if (call->conn && !call->queued.batch_key && call->progress < WRITE_COMMITS)
        db_conn_interrupt(call->conn);
}

/* libpq's message names the database's address and login. */
static void refuse_unconnected(struct queued_request *first, const struct error *err)
{
    log_failure(LEVEL_DEBUG, "refusing a request", err);
    request_release(first);
    for (struct queued_request *each = first, *next; each; each = next) {
        next = each->next_in_batch;
        rest_fail(each->context, ERR_UNAVAILABLE, NULL, "try again shortly",
                  "the database cannot be reached");
        rest_end_refused(each->context);
    }
}

static void on_acquired(void *context, struct db_conn *conn, const struct error *err)
{
    struct rest_call *call = context;
    if (http_is_abandoned(call->exchange) && !call->queued.next_in_batch)
        rest_drop(call);
    else if (err)
        refuse_unconnected(&call->queued, err);
    else if (call->queued.batch_key)
        rest_run_batch(call, conn);
    else
        rest_run_transaction(call, conn);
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

/* Such a function may keep a record that its caller cannot touch, as of failed attempts. */
static bool check_rollback(struct rest_call *call)
{
    const struct function *function = call->statement.query.root->table->function;
    if (!call->rolls_back || !function || !function->security_definer)
        return true;
    return rest_fail(
        call, ERR_UNSUPPORTED, "PGRST122", "leave it out of the Prefer header",
        "the preference tx=rollback is not supported for %s, which is SECURITY DEFINER",
        function->name);
}

static void compile(struct job *job)
{
    struct rest_call *call = CONTAINER_OF(job, struct rest_call, compilation);
    if (!statement_compile(&call->statement, &call->request) || !check_rollback(call))
        call->statement.sql = NULL;
}

static void enqueue(struct rest_call *call)
{
    const char *sql = call->statement.sql;
    call->shape = hash_more((uint64_t)call->identity->role_index, sql, strlen(sql));
    rest_consider_batch(call);
    request_queue_add(&call->rest->queue, &call->queued, call->user, 0);
}

static void on_compiled(struct job *job, bool stopping)
{
    struct rest_call *call = CONTAINER_OF(job, struct rest_call, compilation);
    if (stopping || http_is_abandoned(call->exchange))
        rest_drop(call);
    else if (call->statement.sql && hold(call, call->statement.query.arena.bytes))
        enqueue(call);
    else
        rest_end_refused(call);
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
        rest_end_refused(call);
    } else if (body_len >= LARGE_BYTES) {
        /* Finding the columns of a large body can take a second. */
        worker_submit(&rest->compiler, &call->compilation);
    } else {
        guard_cache_use(&rest->guards, call->catalog);
        call->statement.guards = &rest->guards;
        compile(&call->compilation);
        on_compiled(&call->compilation, false);
    }
}

void rest_start(struct rest *rest, struct ev_loop *loop)
{
    request_queue_init(&rest->queue, loop, engine_scheduler(rest->engine), rest->pool);
    worker_init(&rest->compiler, loop);
}
