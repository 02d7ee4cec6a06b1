#include "realtime/round.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/metrics.h"
#include "realtime/admission.h"
#include "realtime/locate.h"
#include "realtime/reload.h"
#include "realtime/reread.h"
#include "realtime/router.h"
#include "realtime/row_events.h"

#include <stdio.h>

enum { SPACING_PER_BUSY_ROUND_US = 1000, MAX_BUSY_ROUNDS = 8 };

struct round {
    struct hub *hub;
    uint64_t number;
    size_t step;
    int awaited; /* callbacks that the current step waits for */
    bool failed;

    struct db_conn *conn;
    struct reader *reader;
    struct changeset *changeset;
    struct hearing *hearings;
    bool renews_past;
    char snapshot[64]; /* exported for the past */
};

static void advance(struct round *round);

static void on_step_part_done(void *context, const struct error *err)
{
    struct round *round = context;
    if (err && !round->failed && !round->hub->failed_rounds && !round->hub->stopped)
        log_failure(LEVEL_WARNING, "cannot read from the database", err);
    round->failed |= err != NULL;
    if (--round->awaited == 0)
        advance(round);
}

/* The round can do without the past: it then asks more views, and listeners are told. */
static void on_past_done(void *context, const struct error *err)
{
    struct round *round = context;
    if (err)
        past_drop(&round->hub->past);
    on_step_part_done(round, NULL);
}

static void run_queued_reads(struct round *round)
{
    struct reader *before = round->hub->past.reader;
    struct lookout *lookout = capture_lookout(round->hub->capture);
    if (reader_has_reads(round->reader)) {
        round->awaited++;
        reader_run(round->reader, lookout, on_step_part_done, round);
    }
    if (before && reader_has_reads(before)) {
        round->awaited++;
        reader_run(before, lookout, on_past_done, round);
    }
}

static void on_connection(void *context, struct db_conn *conn, const struct error *err)
{
    struct round *round = context;
    round->conn = conn;
    on_step_part_done(round, err);
}

static void connect_step(struct round *round)
{
    round->awaited++;
    db_pool_acquire(round->hub->pool, DB_FOR_ROUND, on_connection, round);
}

static void on_cut(void *context, struct change *changes, const struct error *err)
{
    struct round *round = context;
    if (!err && !round->hub->stopped)
        sessions_admit(round->hub, round->number);
    round->changeset = changeset_new(round->hub, round->number, changes);
    round->changeset->everything |= round->hub->changes_were_lost;
    round->hub->changes_were_lost = false;
    on_step_part_done(round, err);
}

static void cut_step(struct round *round)
{
    struct hub *hub = round->hub;
    round->failed = !hub->capture_is_live;
    if (round->failed)
        return;
    round->reader = reader_begin(round->conn, NULL, hub->settings->query_timeout_ms);
    round->awaited++;
    capture_cut(hub->capture, round->conn, on_cut, round);
}

static bool past_must_move(const struct hub *hub, const struct changeset *changeset)
{
    if (!hub->past.reader || hub->past_is_outdated || changeset->everything ||
        past_is_old(&hub->past))
        return true;
    for (const struct changed_table *table = changeset->tables; table; table = table->hh.next) {
        const struct tap *tap = taps_find(hub->taps, table->oid);
        if (tap && tap->past_refs)
            return true;
    }
    return false;
}

static void on_exported(void *context, PGresult *result)
{
    struct round *round = context;
    (void)snprintf(round->snapshot, sizeof round->snapshot, "%s", PQgetvalue(result, 0, 0));
    PQclear(result);
}

/* The export goes first, because the reads' savepoint would forbid it. */
static void follow_links_step(struct round *round)
{
    struct hub *hub = round->hub;
    if (!taps_need_past(hub->taps) || !past_is_possible(&hub->past))
        past_drop(&hub->past);
    else
        round->renews_past = past_must_move(hub, round->changeset);
    hub->past_is_outdated = false;
    if (round->renews_past) {
        struct db_statement export = {.sql = "select pg_catalog.pg_export_snapshot()",
                                      .prepare = true};
        db_send(round->conn, &export, on_exported, round);
    }
    locate_roots(hub, round->changeset, round->reader);
    run_queued_reads(round);
}

static void locate_step(struct round *round)
{
    locate_rows(round->hub, round->changeset, round->reader);
    run_queued_reads(round);
    if (round->renews_past && !*round->snapshot && !reader_has_reads(round->reader)) {
        round->awaited++;
        db_flush(round->conn, on_step_part_done, round);
    }
}

static void renew_past(struct round *round)
{
    if (!round->renews_past)
        return;
    round->renews_past = false;
    round->awaited++;
    past_renew(&round->hub->past, round->snapshot, on_past_done, round);
}

static void read_step(struct round *round)
{
    struct hub *hub = round->hub;
    route_round(hub, round->changeset);
    reread_queue(hub, round->changeset, round->reader);
    round->hearings = row_events_queue(hub, round->changeset, round->reader);
    bool reads_past = hub->past.reader && reader_has_reads(hub->past.reader);
    run_queued_reads(round);
    if (!reads_past)
        renew_past(round);
}

/* The cut's changes are gone, and some views may not have seen them. */
static void lose_changes(struct round *round)
{
    struct hub *hub = round->hub;
    hub->failed_rounds++;
    hub->round_wanted = true;
    past_drop(&hub->past);
    reader_free(round->reader);
    if (round->conn)
        db_pool_release(hub->pool, round->conn);
    if (round->changeset)
        hub->changes_were_lost = true;
    changeset_free(round->changeset);
}

static int lengthen_if(bool is_busy, int streak)
{
    return is_busy ? streak + (streak < MAX_BUSY_ROUNDS) : 0;
}

/* Changes do not wait because some client keeps asking for rounds. */
int64_t round_delay_us(const struct hub *hub)
{
    int64_t streak = hub->changes_wait ? hub->hot_rounds : hub->busy_rounds;
    return streak > 1 ? hub->round_started_us + streak * SPACING_PER_BUSY_ROUND_US - clock_us() : 0;
}

static void finish(struct round *round)
{
    struct hub *hub = round->hub;
    row_events_send(round->hearings);
    hub->round = NULL;
    hub_nudge(hub);
    if (round->failed || hub->stopped) {
        lose_changes(round);
        free(round);
        return;
    }
    hub->failed_rounds = 0;
    hub->rounds_finished = round->number;
    metric_add(METRIC_ROUNDS, 1);
    if (!changeset_is_empty(round->changeset) && round->changeset->first_heard_us)
        metric_observe_latency(clock_us() - round->changeset->first_heard_us);
    history_add(hub, round->changeset);
    reload_start(hub, round->conn, round->reader, round->number);
    history_trim(hub);
    hub->busy_rounds = lengthen_if(hub->round_wanted, hub->busy_rounds);
    hub->hot_rounds = lengthen_if(hub->changes_wait, hub->hot_rounds);
    for (struct session *session = hub->syncing, *next; session; session = next) {
        next = session->syncing_next;
        delivery_try(session);
    }
    free(round);
}

static void advance(struct round *round)
{
    static void (*const steps[])(struct round *) = {
        connect_step, cut_step, follow_links_step, locate_step, read_step, renew_past,
    };
    while (!round->awaited) {
        if (round->failed || round->hub->stopped || round->step == COUNT_OF(steps)) {
            finish(round);
            return;
        }
        steps[round->step++](round);
    }
}

void round_start(struct hub *hub)
{
    struct round *round = mem_alloc(sizeof *round);
    *round = (struct round){.hub = hub, .number = ++hub->rounds_started};
    hub->round = round;
    hub->round_started_us = clock_us();
    hub->round_wanted = hub->changes_wait = hub->changes_ignored = false;
    advance(round);
}
