#include "realtime/reload.h"

#include "base/clock.h"
#include "base/metrics.h"
#include "realtime/hidden_reads.h"
#include "realtime/router.h"
#include "realtime/view.h"

#include <assert.h>
#include <utlist.h>

enum {
    CHEAP_US = 5000, /* what the next round will wait for */
    UNKNOWN_COST_US = 1000,
    JOB_VIEWS = 256,
    JOB_US = 250000,
    MOST_FIRST_READS = 32, /* of one session in one job */
    TRIAL_TIMEOUT_MS = 250,
    LEAST_PATIENCE_US = 20000,
};

struct pick {
    struct view *view;
    struct program *program; /* the view may get another meanwhile */
    uint64_t round;
    int64_t expected_us;
    bool is_slow, is_provisional;
    PGresult *rows; /* kept until its terms have come too */
    int64_t cost_us;
    struct term_reading terms;
};

struct reload {
    struct reload *prev, *next;
    struct hub *hub;
    struct db_conn *conn;
    struct reader *reader;
    uint64_t round;
    VEC(struct pick) picks;
    int64_t expected_us;
    bool may_leave_round, may_be_slow;
    bool holds_rounds, is_slow;
};

/* What is left of the pool after the requests' half, the round and the past. */
static long most_jobs(const struct hub *hub)
{
    long spare = hub->settings->pool_size - hub->settings->pool_size / 2 - 2;
    return spare > 1 ? spare : 1;
}

static void find_room(const struct hub *hub, struct reload *reload)
{
    long jobs = 0;
    long slow_jobs = 0;
    for (const struct reload *other = hub->reloads; other; other = other->next) {
        jobs++;
        slow_jobs += other->is_slow;
    }
    reload->may_leave_round = jobs < most_jobs(hub);
    reload->may_be_slow = reload->may_leave_round && (!slow_jobs || slow_jobs + 1 < most_jobs(hub));
}

static int64_t expected_cost_us(const struct view *view)
{
    if (view->reload_cost_us)
        return view->reload_cost_us;
    return view->state == VIEW_SLOW ? SLOW_RELOAD_US : UNKNOWN_COST_US;
}

static bool has_earlier_reads(const struct session *session, uint64_t round)
{
    return session->reloading > (session->picked_round == round ? session->picked : 0);
}

/* Nobody knows what a first read will cost, so a session earns the right to many at once. */
static bool may_read_first(const struct session *session, uint64_t round)
{
    int picked = session->picked_round == round ? session->picked_unknown : 0;
    return picked <= session->cheap_first_reads && !has_earlier_reads(session, round);
}

/*
 * A session moves on only when its views are read at one round, so a view waits for the session's
 * other reads to end, for about as long as it would take itself. Many must not wait for one.
 */
static bool waits_for_session(const struct view *view, uint64_t round)
{
    bool is_crowded = view->subscriptions->next != NULL;
    int64_t patience_us = 2 * view->reload_cost_us + (is_crowded ? 0 : LEAST_PATIENCE_US);
    if (clock_us() - view->state_since_us > patience_us ||
        (is_crowded && view->reload_cost_us < CHEAP_US))
        return false;
    for (const struct subscription *s = view->subscriptions; s; s = s->next)
        if (has_earlier_reads(s->session, round))
            return true;
    return false;
}

static bool may_pick(const struct reload *reload, const struct view *view)
{
    const struct session *session = view->subscriptions->session;
    if (view->state == VIEW_SLOW && !reload->may_be_slow)
        return false;
    if (!view->reload_cost_us)
        return reload->may_leave_round && may_read_first(session, reload->round);
    if (!reload->may_leave_round && reload->expected_us + view->reload_cost_us > CHEAP_US)
        return false;
    return !waits_for_session(view, reload->round);
}

static bool is_waiting(const struct view *view)
{
    return view->state == VIEW_URGENT || view->state == VIEW_BULK || view->state == VIEW_SLOW;
}

static void pick_view(struct reload *reload, struct view *view)
{
    struct pick pick = {.view = view_ref(view),
                        .program = program_ref(view->program),
                        .round = reload->round,
                        .expected_us = expected_cost_us(view),
                        .is_slow = view->state == VIEW_SLOW};
    VEC_PUSH(&reload->picks, pick);
    reload->expected_us += view->reload_cost_us || pick.is_slow ? pick.expected_us : 0;
    reload->is_slow |= pick.is_slow;
    reload->holds_rounds &= view->reload_cost_us && reload->expected_us <= CHEAP_US;
    view->read_round = reload->round;
    view->reload_again = false;
    view_set_state(view, VIEW_RELOADING);
    for (struct subscription *s = view->subscriptions; s; s = s->next)
        delivery_reload_started(s, reload->round);
    view->subscriptions->session->picked_unknown += !view->reload_cost_us;
}

/* Takes along what else the view's sessions wait for, so that they can have a target. */
static void pick_with_siblings(struct reload *reload, struct view *view)
{
    int64_t most_us = 2000 * (int64_t)reload->hub->settings->query_timeout_ms;
    pick_view(reload, view);
    for (const struct subscription *own = view->subscriptions; own; own = own->next) {
        const struct session *session = own->session;
        if (session->behind == session->picked || session->picked > 1)
            continue;
        for (const struct subscription *s = session->subscriptions; s; s = s->hh.next)
            if (s->view && is_waiting(s->view) && reload->expected_us < most_us &&
                may_pick(reload, s->view))
                pick_view(reload, s->view);
    }
}

static bool is_full(const struct reload *reload)
{
    return reload->picks.count >= JOB_VIEWS ||
           reload->expected_us >= (reload->may_leave_round ? JOB_US : CHEAP_US);
}

static void pick_from(struct reload *reload, enum view_state queue)
{
    /* Picking takes views out of the queue anywhere, so go on from the last one passed over. */
    struct view *passed = NULL;
    while (!is_full(reload)) {
        if (passed && passed->state != queue)
            passed = NULL;
        struct view *view = passed ? passed->next : reload->hub->views_in[queue];
        if (!view)
            return;
        if (may_pick(reload, view))
            pick_with_siblings(reload, view);
        else
            passed = view;
    }
}

static void end_reads(struct view *view, bool in_order)
{
    for (struct subscription *s = view->subscriptions; s; s = s->next)
        delivery_reload_ended(s, in_order);
}

static void requeue(struct view *view)
{
    view_set_state(view, VIEW_CATCHING_UP);
    view_outdate(view, view->reload_cost_us ? VIEW_URGENT : VIEW_BULK);
}

static void park(struct view *view)
{
    view_mark_stale(view, false);
    view_set_state(view, VIEW_PARKED);
}

static void note_cost(struct view *view, int64_t cost_us)
{
    struct session *session = view->subscriptions->session;
    if (!view->reload_cost_us) {
        session->is_costly = cost_us >= SLOW_RELOAD_US;
        session->cheap_first_reads += session->cheap_first_reads < MOST_FIRST_READS;
        if (cost_us > CHEAP_US)
            session->cheap_first_reads = 0;
    }
    view->reload_cost_us = cost_us + 1;

    view->reloads_owed -= view->reloads_owed > 0;
}

static void handle_failure(const struct pick *pick, const struct error *err)
{
    struct view *view = pick->view;
    end_reads(view, false);
    if (err->code == ERR_UNAVAILABLE) {
        requeue(view);
    } else if (err->code == ERR_TABLE_LOCKED) {
        park(view);
    } else if (err->code == ERR_QUERY_TIMEOUT && !pick->is_slow) {
        note_cost(view, (int64_t)TRIAL_TIMEOUT_MS * 1000);
        requeue(view);
    } else if (err->code != ERR_QUERY_TIMEOUT && !view->schema_check) {
        /* The statement may be older than the schema. */
        view->schema_check = hub_want_schema_check(view->hub);
        park(view);
    } else {
        view_fail(view, err);
    }
}

static void go_on_after_reload(struct view *view)
{
    struct hub *hub = view->hub;
    /* Once a later round has its cut, it decides what this view missed. */
    bool missed_rounds =
        hub->round || hub->changes_were_lost || history_has_rounds_after(hub, view->read_round);
    end_reads(view, true);
    if (view->reload_again)
        requeue(view);
    else
        view_set_state(view, missed_rounds ? VIEW_CATCHING_UP : VIEW_CURRENT);
    if (view->state != VIEW_CURRENT)
        for (const struct subscription *s = view->subscriptions; s; s = s->next)
            delivery_try(s->session);
    view_mark_stale(view, false);
    hub_nudge(hub);
}

static void apply(struct pick *pick)
{
    struct view *view = pick->view;
    struct draft draft = {0};
    struct error err;
    draft_from_all(&draft, &view->result, view->program->plan, pick->rows);
    if (view_publish(view, &draft, true, pick->round, &err)) {
        terms_set(&view->terms, view->hub, view, view->program->reach, &pick->terms);
        note_cost(view, pick->cost_us);
        view->schema_check = 0;
        view->is_provisional = pick->is_provisional;
        view->read_us = clock_us();
        go_on_after_reload(view);
    } else {
        view_fail(view, &err);
    }
    draft_fini(&draft);
}

static void conclude(struct pick *pick)
{
    if (pick->rows && pick->view->state == VIEW_RELOADING) {
        if (pick->program->meaning == pick->view->program->meaning) {
            apply(pick);
        } else {
            end_reads(pick->view, false);
            requeue(pick->view);
        }
    }
    PQclear(pick->rows);
    pick->rows = NULL;
}

/* The view may be picked again before this job ends, so the pick must not act on it later. */
static void fail_pick(struct pick *pick, const struct error *err)
{
    PQclear(pick->rows);
    pick->rows = NULL;
    if (pick->view->state == VIEW_RELOADING)
        handle_failure(pick, err);
}

/* Terms can fail where the policy does not get as far as them; then the view goes unrouted. */
static void on_terms(struct read *read, const struct error *err)
{
    struct pick *pick = read->context;
    bool is_passing = err && (err->code == ERR_TABLE_LOCKED || err->code == ERR_UNAVAILABLE);
    if (is_passing && pick->rows)
        fail_pick(pick, err);
    if (term_reading_add(&pick->terms, read->rows))
        conclude(pick);
}

static void on_rows(struct read *read, const struct error *err)
{
    struct pick *pick = read->context;
    if (err)
        fail_pick(pick, err);
    pick->rows = read->rows;
    pick->cost_us = read->cost_us;
    pick->is_provisional = read->is_provisional;
    read->rows = NULL;
    if (!pick->terms.awaited)
        conclude(pick);
}

static void queue_reads(struct reload *reload, struct pick *pick)
{
    const struct plan *plan = pick->program->plan;
    long timeout_ms = reload->hub->settings->query_timeout_ms;
    if (!pick->is_slow && timeout_ms > TRIAL_TIMEOUT_MS)
        timeout_ms = TRIAL_TIMEOUT_MS;

    struct read read = view_read(pick->view);
    read.statement = (struct db_statement){
        .sql = plan->full_sql, .params = plan->params, .param_count = plan->param_count};
    read.trial = !pick->is_slow;
    read.timeout_ms = timeout_ms;
    read.expected_us = pick->expected_us;
    read.on_done = on_rows;
    read.context = pick;
    bool seeks = hidden_reads_are_sought(pick->view, reload->picks.count);
    read.isolated |= seeks;
    reader_add(reload->reader, &read);
    if (seeks)
        hidden_reads_seek(pick->view, &read, reload->reader);
    metric_add(METRIC_FULL_READS, 1);

    read.expected_us = 0;
    read.on_done = on_terms;
    term_reading_queue(&pick->terms, pick->program->reach, read, reload->reader);
}

static void reload_free(struct reload *reload)
{
    struct hub *hub = reload->hub;
    VEC_EACH (pick, &reload->picks) {
        term_reading_fini(&pick->terms);
        view_unref(pick->view);
        program_unref(hub, pick->program);
    }
    VEC_FINI(&reload->picks);
    reader_free(reload->reader);
    db_pool_release_reader(hub->pool, reload->conn);
    free(reload);
}

static void on_finished(void *context, const struct error *err)
{
    (void)err;
    struct reload *reload = context;
    DL_DELETE(reload->hub->reloads, reload);
    hub_nudge(reload->hub);
    reload_free(reload);
}

static int compare_costs(const void *a, const void *b)
{
    int64_t left = ((const struct pick *)a)->expected_us;
    int64_t right = ((const struct pick *)b)->expected_us;
    return (left > right) - (left < right);
}

void reload_start(struct hub *hub, struct db_conn *conn, struct reader *reader, uint64_t round)
{
    struct reload *reload = mem_alloc(sizeof *reload);
    *reload = (struct reload){
        .hub = hub, .conn = conn, .reader = reader, .round = round, .holds_rounds = true};
    find_room(hub, reload);
    pick_from(reload, VIEW_URGENT);
    if (reload->may_leave_round)
        pick_from(reload, VIEW_BULK);
    if (reload->may_be_slow)
        pick_from(reload, VIEW_SLOW);
    if (!reload->picks.count) {
        reload_free(reload);
        return;
    }
    VEC_SORT(&reload->picks, compare_costs);
    VEC_EACH (pick, &reload->picks) {
        for (const struct subscription *s = pick->view->subscriptions; s; s = s->next)
            delivery_aim(s->session, round);
        queue_reads(reload, pick);
    }
    DL_APPEND(hub->reloads, reload);
    reader_run(reader, on_finished, reload);
}

bool reload_holds_rounds(const struct hub *hub)
{
    return hub->reloads && hub->reloads->prev->holds_rounds;
}

bool reload_is_due(const struct hub *hub)
{
    struct reload trial = {.round = hub->rounds_started + 1};
    find_room(hub, &trial);
    for (enum view_state queue = VIEW_URGENT; queue <= VIEW_SLOW; queue++) {
        if ((queue == VIEW_BULK && !trial.may_leave_round) ||
            (queue == VIEW_SLOW && !trial.may_be_slow))
            continue;
        for (const struct view *view = hub->views_in[queue]; view; view = view->next)
            if (may_pick(&trial, view))
                return true;
    }
    return false;
}

void reload_unpark(struct hub *hub)
{
    struct view *view;
    struct view *next;
    DL_FOREACH_SAFE (hub->views_in[VIEW_PARKED], view, next) {
        if (view->schema_check > hub->schema_checks_done)
            continue;
        view_set_state(view, VIEW_CATCHING_UP);
        view_outdate(view, VIEW_BULK);
    }
}
