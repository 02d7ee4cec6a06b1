#include "realtime/past.h"

#include "base/clock.h"
#include "base/log.h"

#include <stdio.h>

enum { MAX_AGE_US = 1000000, POOLER_PATIENCE_S = 2, POOLER_RETRY_US = 60000000 };

/* A pooler with no second connection waits for the round, which waits for us. */
static void on_impatience(struct ev_loop *loop, ev_timer *timer, int revents)
{
    (void)loop;
    (void)revents;
    struct past *past = CONTAINER_OF(timer, struct past, impatience);
    struct error err;
    error_fill(&err, ERR_UNAVAILABLE, "raise the pooler's pool size",
               "the pooler has no connection to spare");
    log_failure(LEVEL_WARNING, "cannot keep the previous snapshot", &err);
    past->possible_from_us = clock_us() + POOLER_RETRY_US;
    db_conn_abandon(past->conn, &err);
}

void past_init(struct past *past, struct ev_loop *loop, struct db_pool *pool,
               const struct settings *settings)
{
    *past = (struct past){.loop = loop, .pool = pool, .settings = settings};
    ev_timer_init(&past->impatience, on_impatience, 0, POOLER_PATIENCE_S);
}

bool past_is_possible(const struct past *past)
{
    return past->settings->pool_size >= PAST_POOL_SIZE && clock_us() >= past->possible_from_us;
}

bool past_is_old(const struct past *past)
{
    return past->reader &&
           (clock_us() - past->renewed_us > MAX_AGE_US || db_conn_is_lost(past->conn));
}

void past_drop(struct past *past)
{
    reader_free(past->reader);
    if (past->conn)
        db_pool_release_reader(past->pool, past->conn);
    past->reader = NULL;
    past->conn = NULL;
}

static void on_imported(void *context, const struct error *err)
{
    struct past *past = context;
    ev_timer_stop(past->loop, &past->impatience);
    if (err)
        past_drop(past);
    past->renewed_us = clock_us();
    past->on_renewed(past->context, err);
}

static void import(void *context, struct db_conn *conn, const struct error *err)
{
    struct past *past = context;
    if (err) {
        on_imported(past, err);
        return;
    }
    past->conn = conn;
    past->reader = reader_begin(conn, past->snapshot, past->settings->query_timeout_ms);
    db_flush(conn, on_imported, past);
    if (db_conn_is_pooled(conn))
        ev_timer_again(past->loop, &past->impatience);
}

void past_renew(struct past *past, const char *snapshot, db_done_fn *on_renewed, void *context)
{
    (void)snprintf(past->snapshot, sizeof past->snapshot, "%s", snapshot);
    past->on_renewed = on_renewed;
    past->context = context;
    if (past->conn && !db_conn_is_lost(past->conn) && !db_conn_is_pooled(past->conn)) {
        reader_free(past->reader);
        db_end(past->conn, "commit");
        import(past, past->conn, NULL);
    } else {
        past_drop(past);
        db_pool_acquire(past->pool, DB_FOR_ROUND, import, past);
    }
}
