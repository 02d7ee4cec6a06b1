#include "cdc/spill.h"

#include "base/asset.h"
#include "base/clock.h"
#include "base/metrics.h"
#include "db/locks.h"
#include "db/values.h"

enum {
    ATTENDANCE_MS = 9000,
    LEASE_MS = 1000,
    MAX_READ_BYTES = 48000000,
    ROW_OVERHEAD_BYTES = 200,
    /* Well under the smallest notification queue that PostgreSQL allows. */
    BYTES_BETWEEN_QUEUE_CHECKS = 64 << 10,
    /* After a longer silence, writers may have stopped storing rows, or others pruned them. */
    MAX_SILENCE_MS = ATTENDANCE_MS - 1000,
    /* Rarer contention costs writers less than polling would cost in latency. */
    LEASE_AT_TRANSACTIONS = 10,
    CONTENTION_WINDOW_MS = 250,
    FAST_POLL_MS = 6,
    SLOW_POLL_MS = 48,
};

static const uint64_t NOT_YET_KNOWN = UINT64_MAX;

struct spill {
    struct ev_loop *loop;
    struct db_conn *conn;
    const struct spill_events *events;
    void *context;

    const char *read_sql;
    struct snapshot cursor;
    struct buf cursor_text;
    int64_t attended_ms; /* by the database's clock */
    bool channel_is_closed;
    size_t bytes_since_queue_check;

    ev_timer next_poll;
    int pause_ms;
    bool polling, poll_again;
    bool leased;
    uint64_t lease_horizon; /* transactions from this one on began after the lease */

    int64_t window_us;
    int contenders;
    uint64_t last_contender;
};

static void give_up(struct spill *spill, const char *why)
{
    struct error err;
    error_fill(&err, ERR_UNAVAILABLE, NULL, "%s", why);
    db_conn_abandon(spill->conn, &err);
}

static void check_silence(struct spill *spill, int64_t now_ms)
{
    if (spill->attended_ms && now_ms - spill->attended_ms > MAX_SILENCE_MS)
        give_up(spill, "this instance was out of touch, and triggers may have gone silent");
}

/* Transactions that are open may still notify, so the channel can close only on a new connection.
 */
static void on_attended(void *context, PGresult *result)
{
    struct spill *spill = context;
    int64_t now_ms = db_number(result, 0, 0);
    bool must_close = db_flag(result, 0, 1);
    PQclear(result);

    check_silence(spill, now_ms);
    if (must_close && !spill->channel_is_closed && spill->attended_ms)
        give_up(spill, "PostgreSQL's notification queue is filling up, so triggers stop using it. "
                       "End the session that listens and stays in a transaction");
    spill->channel_is_closed = must_close;
    spill->attended_ms = now_ms;
}

void spill_send_attendance(struct spill *spill)
{
    struct number_text duration = number_text(ATTENDANCE_MS);
    struct db_statement attend = {.sql = asset_text("server/cdc/sql/attend.sql"),
                                  .param_count = 1,
                                  .params = (const char *[]){duration.text},
                                  .prepare = true};
    spill->bytes_since_queue_check = 0;
    db_send(spill->conn, &attend, on_attended, spill);
}

/* Reads that overlap start from one cursor, so the later one repeats rows. */
static void announce_rows(struct spill *spill, const PGresult *rows)
{
    int count = PQntuples(rows);
    for (int row = 1; row < count; row++) {
        struct announcement announcement;
        if (!announcement_parse(&announcement, PQgetvalue(rows, row, 0)) ||
            (announcement.transaction && snapshot_sees(&spill->cursor, announcement.transaction)))
            continue;
        metric_add(METRIC_SPILLED_BATCHES, 1);
        spill->events->announced(spill->context, &announcement);
    }

    if (count > 1 && db_number(rows, count - 1, 1) > MAX_READ_BYTES)
        spill->events->overflowed(spill->context);
}

static void schedule_poll(struct spill *spill, bool busy, bool wanted)
{
    if (busy)
        spill->pause_ms = FAST_POLL_MS;
    else if (spill->pause_ms < SLOW_POLL_MS)
        spill->pause_ms *= 2;
    spill->next_poll.repeat = wanted ? spill->pause_ms / 1000.0 : 0;
    ev_timer_again(spill->loop, &spill->next_poll);
}

static void on_read(void *context, PGresult *rows)
{
    struct spill *spill = context;
    int64_t now_ms = db_number(rows, 0, 1);
    check_silence(spill, now_ms);
    announce_rows(spill, rows);
    buf_truncate(&spill->cursor_text, 0);
    buf_add_str(&spill->cursor_text, PQgetvalue(rows, 0, 0));
    snapshot_parse(&spill->cursor, spill->cursor_text.data);
    spill->leased = db_number(rows, 0, 2) > now_ms;
    if (spill->leased)
        spill->lease_horizon = NOT_YET_KNOWN;
    else if (spill->channel_is_closed)
        give_up(spill, "the lease on the side table was cut short");

    bool watched = spill->events->snapshot_taken(spill->context, &spill->cursor);
    schedule_poll(spill, (spill->leased && !spill->channel_is_closed) || PQntuples(rows) > 1,
                  watched || spill->cursor.xmin < spill->lease_horizon);
    PQclear(rows);
}

void spill_send_read(struct spill *spill)
{
    struct number_text limit = number_text(MAX_READ_BYTES);
    struct number_text overhead = number_text(ROW_OVERHEAD_BYTES);
    const char *params[] = {spill->cursor_text.data, limit.text, overhead.text};
    struct db_statement read = {
        .sql = spill->read_sql, .param_count = COUNT_OF(params), .params = params, .prepare = true};
    db_send(spill->conn, &read, on_read, spill);
}

static void abandon_on_failure(void *context, const struct error *err)
{
    struct spill *spill = context;
    if (err)
        db_conn_abandon(spill->conn, err);
}

static void poll_once(struct spill *spill);

static void on_polled(void *context, const struct error *err)
{
    struct spill *spill = context;
    abandon_on_failure(spill, err);
    spill->polling = false;
    if (!err && spill->poll_again)
        poll_once(spill);
}

static void poll_once(struct spill *spill)
{
    spill->poll_again = spill->polling;
    if (spill->polling)
        return;
    spill->polling = true;
    spill_send_read(spill);
    db_flush(spill->conn, on_polled, spill);
}

void spill_poll(struct spill *spill)
{
    spill->pause_ms = FAST_POLL_MS;
    poll_once(spill);
}

static void on_poll_due(struct ev_loop *loop, ev_timer *next_poll, int revents)
{
    (void)revents;
    ev_timer_stop(loop, next_poll);
    poll_once(CONTAINER_OF(next_poll, struct spill, next_poll));
}

void spill_note_lease(struct spill *spill)
{
    spill->lease_horizon = NOT_YET_KNOWN;
    spill_poll(spill);
}

void spill_note_transaction(struct spill *spill, uint64_t transaction)
{
    if (!spill->leased && spill->lease_horizon == NOT_YET_KNOWN)
        spill->lease_horizon = transaction;
}

static void take_lease(struct spill *spill)
{
    struct number_text duration = number_text(LEASE_MS);
    struct db_statement lease = {.sql = asset_text("server/cdc/sql/lease.sql"),
                                 .param_count = 1,
                                 .params = (const char *[]){duration.text}};
    db_send(spill->conn, &lease, NULL, NULL);
    db_flush(spill->conn, abandon_on_failure, spill);
}

static void note_contention(struct spill *spill, uint64_t transaction)
{
    if (transaction == spill->last_contender)
        return;
    spill->last_contender = transaction;
    int64_t now_us = clock_us();
    if (now_us - spill->window_us > CONTENTION_WINDOW_MS * 1000L) {
        spill->window_us = now_us;
        spill->contenders = 0;
    }
    if (++spill->contenders == LEASE_AT_TRANSACTIONS)
        take_lease(spill);
}

static void watch_queue(struct spill *spill, const struct announcement *announcement)
{
    spill->bytes_since_queue_check += strlen(announcement->lines) + ROW_OVERHEAD_BYTES;
    if (spill->bytes_since_queue_check < BYTES_BETWEEN_QUEUE_CHECKS)
        return;
    spill_send_attendance(spill);
    db_flush(spill->conn, abandon_on_failure, spill);
}

void spill_hear(struct spill *spill, const struct announcement *announcement)
{
    watch_queue(spill, announcement);
    if (announcement->contended)
        note_contention(spill, announcement->transaction);
    if (announcement->spilled)
        spill_poll(spill);
    else
        spill->events->announced(spill->context, announcement);
}

bool spill_channel_is_closed(const struct spill *spill)
{
    return spill->channel_is_closed;
}

struct spill *spill_new(struct ev_loop *loop, struct db_conn *conn,
                        const struct spill_events *events, void *context)
{
    struct spill *spill = mem_alloc(sizeof *spill);
    *spill = (struct spill){.loop = loop,
                            .conn = conn,
                            .events = events,
                            .context = context,
                            .read_sql = asset_text("server/cdc/sql/drain.sql"),
                            .pause_ms = FAST_POLL_MS,
                            .lease_horizon = NOT_YET_KNOWN};
    ev_timer_init(&spill->next_poll, on_poll_due, 0, 0);
    db_send_sql(conn, "select pg_advisory_lock_shared(" LOCK_LISTENING ")");
    return spill;
}

void spill_leave(struct spill *spill)
{
    db_send_sql(spill->conn, asset_text("server/cdc/sql/leave.sql"));
    db_flush(spill->conn, NULL, NULL);
}

void spill_free(struct spill *spill)
{
    ev_timer_stop(spill->loop, &spill->next_poll);
    snapshot_fini(&spill->cursor);
    buf_fini(&spill->cursor_text);
    free(spill);
}
