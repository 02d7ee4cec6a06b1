#include "base/clock.h"
#include "realtime/choice.h"
#include "realtime/reload.h"
#include "realtime/round.h"
#include "realtime/router.h"
#include "realtime/shed.h"

enum {
    TICK_MS = 200,
    RECHECK_SCAN_US = 500000,
    STALLED_ROUND_US = 3000000, /* clients are told, though the round may yet come back */
    FAILURES_TO_GO_STALE = 2,   /* one is usually a pooled connection that had died unnoticed */
    ROWS_SWEPT_AT_ONCE = 5000,
};

static void adopt_newest_catalog(struct hub *hub)
{
    struct catalog *old = hub->catalog;
    hub->catalog = catalog_ref(hub->newest_catalog);
    programs_forget(hub);
    /* Recompiling one view can end others, and start new ones. */
    VEC(struct view *) views = {0};
    for (struct view *view = hub->views; view; view = view->hh.next)
        VEC_PUSH(&views, view_ref(view));
    VEC_EACH (view, &views) {
        if ((*view)->state != VIEW_ENDED)
            view_recompile(*view);
        view_unref(*view);
    }
    VEC_FINI(&views);
    catalog_unref(old);
    hub->round_wanted = true;
}

static bool is_cut_off(const struct hub *hub)
{
    return !hub->capture_is_live || hub->failed_rounds >= FAILURES_TO_GO_STALE ||
           (hub->round && clock_us() - hub->round_started_us > STALLED_ROUND_US);
}

/* After an outage, the status is live again once what the first round outdated has been read. */
static bool has_caught_up(struct hub *hub)
{
    if (hub->recovery_round && hub->rounds_finished >= hub->recovery_round && !hub->round) {
        hub->recovery_round = 0;
        for (struct view *view = hub->views; view; view = view->hh.next)
            view_mark_stale(view, view->state != VIEW_CURRENT && view->state != VIEW_PARKED &&
                                      view->state != VIEW_CATCHING_UP);
    }
    return !hub->recovery_round && !hub->stale_views;
}

static void update_status(struct hub *hub)
{
    if (is_cut_off(hub)) {
        hub->recovery_round = hub->rounds_started + 1;
        hub->round_wanted = true;
    }
    struct hub_status status = {.live = has_caught_up(hub), .mode = hub->mode};
    if (status.live == hub->status.live && status.mode == hub->status.mode)
        return;
    hub->status = status;
    hub->events->status_changed(hub->context, status);
}

static bool needs_round(const struct hub *hub)
{
    return hub->round_wanted || hub->views_in[VIEW_CATCHING_UP] || hub->views_in[VIEW_KEYED] ||
           reload_is_due(hub);
}

static void start_round_when_due(struct hub *hub)
{
    int64_t delay_us = round_delay_us(hub);
    ev_timer_stop(hub->loop, &hub->breather);
    if (delay_us <= 0) {
        round_start(hub);
        return;
    }
    ev_timer_set(&hub->breather, (double)delay_us / 1e6, 0);
    ev_timer_start(hub->loop, &hub->breather);
}

/* `may_retry` is false except on a tick, so that failing rounds do not spin. */
static void proceed(struct hub *hub, bool may_retry)
{
    if (hub->schema_checks_wanted > hub->schema_checks_done && !hub->checking_schema) {
        hub->checking_schema = true;
        capture_check_schema(hub->capture);
    }
    if (!hub->round && hub->catalog != hub->newest_catalog)
        adopt_newest_catalog(hub);
    if (!hub->round && hub->unpark_is_due) {
        hub->unpark_is_due = false;
        reload_unpark(hub);
    }
    shed_if_full(hub);
    update_status(hub);
    if (hub->round || hub->reload_holds_rounds)
        return;
    if (!hub->capture_is_live)
        past_drop(&hub->past);
    else if ((may_retry || hub->failed_rounds < FAILURES_TO_GO_STALE) && needs_round(hub))
        start_round_when_due(hub);
}

static void on_wake(struct ev_loop *loop, ev_idle *wake, int revents)
{
    (void)loop;
    (void)revents;
    proceed(CONTAINER_OF(wake, struct hub, wake), false);
}

static void on_breather_over(struct ev_loop *loop, ev_timer *breather, int revents)
{
    (void)loop;
    (void)revents;
    hub_nudge(CONTAINER_OF(breather, struct hub, breather));
}

static void on_sweep(struct ev_loop *loop, ev_timer *sweeper, int revents)
{
    (void)revents;
    if (views_sweep(CONTAINER_OF(sweeper, struct hub, sweeper), ROWS_SWEPT_AT_ONCE))
        ev_timer_start(loop, sweeper);
}

static void recheck_views(struct hub *hub, int64_t now_us)
{
    const struct program *program = NULL;
    int64_t interval_us = 0;
    for (struct view *view = hub->views; view; view = view->hh.next) {
        if (!program || view->program != program) {
            program = view->program;
            interval_us = program_recheck_us(hub, program);
        }
        /* A listener has no result to go stale, but must hear if capture lost its table. */
        bool is_due = program->listens ? !program_is_covered(hub, program)
                                       : interval_us && now_us - view->read_us > interval_us;
        is_due |= view->is_provisional && now_us - view->read_us > RECHECK_SCAN_US;
        if (is_due && view->state != VIEW_RELOADING)
            view_outdate(view, VIEW_BULK);
    }
}

static void note_held_sessions(const struct hub *hub, int64_t now_us)
{
    for (enum view_state state = VIEW_URGENT; state <= VIEW_PARKED; state++)
        for (const struct view *view = hub->views_in[state]; view; view = view->next)
            for (const struct subscription *s = view->subscriptions; s; s = s->next)
                if (!s->is_deferred)
                    delivery_note_held(s->session, now_us);
}

static void on_tick(struct ev_loop *loop, ev_timer *tick, int revents)
{
    (void)loop;
    (void)revents;
    struct hub *hub = CONTAINER_OF(tick, struct hub, tick);
    int64_t now_us = clock_us();
    if (now_us - hub->rechecked_us > RECHECK_SCAN_US) {
        hub->rechecked_us = now_us;
        note_held_sessions(hub, now_us);
        recheck_views(hub, now_us);
    }
    hub->round_wanted |= hub->changes_ignored || (!hub->round && past_is_old(&hub->past));
    hub->unpark_is_due = true;
    proceed(hub, true);
}

static void on_changes(void *context, Oid table)
{
    struct hub *hub = context;
    if (table == ALL_TABLES ? hub->taps : taps_find(hub->taps, table)) {
        hub->changes_wait = true;
        hub_want_round(hub);
    } else {
        hub->changes_ignored = true;
    }
}

static void on_catalog_changed(void *context, struct catalog *catalog)
{
    struct hub *hub = context;
    catalog_unref(hub->newest_catalog);
    hub->newest_catalog = catalog_ref(catalog);
    db_pool_forget_plans(hub->pool);
    hub_nudge(hub);
}

static void on_schema_checked(void *context)
{
    struct hub *hub = context;
    hub->schema_checks_done++;
    hub->checking_schema = false;
    hub->unpark_is_due = true;
    hub_want_round(hub);
}

static void on_capture_status(void *context, bool live, enum capture_mode mode)
{
    struct hub *hub = context;
    if (live != hub->capture_is_live)
        db_pool_close_idle(hub->pool);
    hub->capture_is_live = live;
    hub->mode = mode;
    update_status(hub);
    hub_nudge(hub);
}

static void on_gave_up(void *context, const struct error *err)
{
    struct hub *hub = context;
    hub->events->gave_up(hub->context, err);
}

struct hub *hub_new(struct ev_loop *loop, const struct settings *settings, struct db_pool *pool,
                    const struct hub_events *events, void *context)
{
    static const struct capture_events capture_events = {
        .wake = on_changes,
        .catalog_changed = on_catalog_changed,
        .schema_checked = on_schema_checked,
        .status_changed = on_capture_status,
        .gave_up = on_gave_up,
    };
    struct hub *hub = mem_alloc(sizeof *hub);
    *hub = (struct hub){.loop = loop,
                        .settings = settings,
                        .pool = pool,
                        .events = events,
                        .context = context,
                        .recovery_round = 1,
                        .round_wanted = true};
    worker_init(&hub->editor, loop);
    past_init(&hub->past, loop, pool, settings);
    ev_idle_init(&hub->wake, on_wake);
    ev_timer_init(&hub->tick, on_tick, TICK_MS / 1000.0, TICK_MS / 1000.0);
    ev_timer_start(loop, &hub->tick);
    ev_init(&hub->breather, on_breather_over);
    ev_timer_init(&hub->sweeper, on_sweep, 0, 0);
    hub->capture = capture_new(loop, settings, &capture_events, hub);
    return hub;
}

void hub_stop(struct hub *hub)
{
    hub->stopped = true;
    ev_timer_stop(hub->loop, &hub->tick);
    ev_timer_stop(hub->loop, &hub->breather);
    ev_clear_pending(hub->loop, &hub->wake);
    capture_stop(hub->capture);
    if (!hub->round)
        past_drop(&hub->past);
}

void hub_free(struct hub *hub)
{
    worker_fini(&hub->editor);
    ev_timer_stop(hub->loop, &hub->sweeper);
    views_sweep(hub, SIZE_MAX);
    capture_free(hub->capture);
    history_trim(hub);
    catalog_unref(hub->catalog);
    catalog_unref(hub->newest_catalog);
    free(hub);
}

struct hub_status hub_status(const struct hub *hub)
{
    return hub->status;
}

struct catalog *hub_catalog(const struct hub *hub)
{
    return hub->newest_catalog;
}

void hub_check_schema(struct hub *hub)
{
    hub_want_schema_check(hub);
}

struct capture *hub_capture(const struct hub *hub)
{
    return hub->capture;
}
