/*
 * A snapshot can see commits that have not been heard yet. So a cut takes the snapshot first, then
 * waits until each stream in use has delivered all that came before it: the channel by a watermark,
 * the WAL by its position.
 */
#include "cdc/state.h"

#include "base/clock.h"
#include "base/metrics.h"
#include "db/replication.h"

#include <assert.h>

/* Dead links are found sooner. This is for a stream that flows but cannot keep up. */
static const double PATIENCE_S = 15;

/* A bulk write can keep the WAL stream busy for seconds. Reading everything is sooner done. */
enum { BULK_PATIENCE_US = 300000 };

static bool is_behind_in_wal(const struct capture *capture)
{
    return capture->wal && wal_stream_position(capture->wal) < capture->cut.wal_position;
}

static bool has_waited_out_bulk(const struct capture *capture)
{
    return wal_keys_in_bulk(&capture->wal_keys) &&
           clock_us() - capture->cut.snapshot_us > BULK_PATIENCE_US;
}

static void end_cut(struct capture *capture, struct change *changes, const struct error *err)
{
    capture_cut_fn *on_cut = capture->cut.on_cut;
    capture->cut.on_cut = NULL;
    if (capture->state == LINK_LIVE)
        capture_set_timer(capture, 0);
    if (backlog_end_cut(&capture->backlog) && capture->state == LINK_LIVE)
        channel_take_snapshot(capture->channel);
    on_cut(capture->cut.context, changes, err);
}

void cut_proceed(struct capture *capture)
{
    struct cut *cut = &capture->cut;
    if (!cut->on_cut || cut->awaits_snapshot)
        return;
    if (cut->failed) {
        struct error failure = cut->failure;
        backlog_doubt(&capture->backlog, ALL_TABLES);
        end_cut(capture, NULL, &failure);
    } else if (!cut->awaits_mark && (!is_behind_in_wal(capture) || has_waited_out_bulk(capture))) {
        if (is_behind_in_wal(capture))
            backlog_doubt_this_cut(&capture->backlog);
        metric_set(METRIC_CAPTURE_LAG_US, clock_us() - cut->snapshot_us);
        end_cut(capture, backlog_take(&capture->backlog, buf_str(&cut->snapshot)), NULL);
    }
}

/* Commits behind a bulk write go unheard, so cuts are asked for as if there were some. */
void cut_follow_wal(struct capture *capture)
{
    if (capture->cut.on_cut)
        cut_proceed(capture);
    else if (has_waited_out_bulk(capture))
        capture->events->wake(capture->context, ALL_TABLES);
}

void cut_fail(struct capture *capture, const struct error *err)
{
    capture->cut.failed = true;
    capture->cut.failure = *err;
    cut_proceed(capture);
}

static void on_snapshot(void *context, PGresult *result)
{
    struct capture *capture = context;
    struct cut *cut = &capture->cut;
    buf_add_str(&cut->snapshot, PQgetvalue(result, 0, 0));
    if (PQnfields(result) > 1 && !lsn_parse(PQgetvalue(result, 0, 1), &cut->wal_position))
        cut->wal_position = UINT64_MAX;
    PQclear(result);
}

static void send_watermarks(struct capture *capture)
{
    capture->cut.awaits_mark = !capture->wal || capture->coverage->uses_triggers;
    if (capture->cut.awaits_mark)
        channel_mark(capture->channel);
    if (is_behind_in_wal(capture))
        channel_flush_wal(capture->channel);
    capture_set_timer(capture, PATIENCE_S);
}

static void on_snapshot_done(void *context, const struct error *err)
{
    struct capture *capture = context;
    capture->cut.awaits_snapshot = false;
    capture->cut.snapshot_us = clock_us();
    if (err) {
        cut_fail(capture, err);
        return;
    }
    if (!capture->cut.failed)
        send_watermarks(capture);
    cut_proceed(capture);
}

void capture_cut(struct capture *capture, struct db_conn *conn, capture_cut_fn *on_cut,
                 void *context)
{
    assert(!capture->cut.on_cut);
    struct cut *cut = &capture->cut;
    cut->on_cut = on_cut;
    cut->context = context;
    cut->awaits_snapshot = true;
    cut->failed = capture->state != LINK_LIVE;
    if (cut->failed)
        error_fill(&cut->failure, ERR_UNAVAILABLE, "try again shortly", "capture is interrupted");
    buf_truncate(&cut->snapshot, 0);
    backlog_begin_cut(&capture->backlog);

    struct db_statement snapshot = {.sql = capture->wal ? "select pg_catalog.pg_current_snapshot(),"
                                                          " pg_catalog.pg_current_wal_insert_lsn()"
                                                        : "select pg_catalog.pg_current_snapshot()",
                                    .prepare = true};
    db_send(conn, &snapshot, on_snapshot, capture);
    db_flush(conn, on_snapshot_done, capture);
}
