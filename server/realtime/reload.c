#include "realtime/reload.h"

#include "base/clock.h"
#include "base/metrics.h"
#include "realtime/choice.h"
#include "realtime/hidden_reads.h"
#include "realtime/router.h"
#include "realtime/share.h"

#include <utlist.h>

enum {
    MOST_FIRST_READS = 32, /* of one session in one job */
    TRIAL_TIMEOUT_MS = 250,
    LARGE_RESULT_BYTES = 512 * 1024, /* would take the loop most of a millisecond */
};

struct pick {
    struct reload *reload;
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
    struct hub *hub;
    struct db_conn *conn;
    struct reader *reader;
    VEC(struct pick) picks;
    bool holds_rounds, is_slow;
    int awaited; /* the reader, and the editings on the thread */
};

/* Makes an edition of a pick's rows. Nothing changes the view's result meanwhile. */
struct editing {
    struct job job;
    struct pick *pick;
    PGresult *rows;
    struct edition edition;
    bool succeeded;
    struct error err;
};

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
        if (cost_us > CHEAP_RELOAD_US)
            session->cheap_first_reads = 0;
    }
    share_charge_reload(view, cost_us);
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

static void edit(struct job *job)
{
    struct editing *editing = CONTAINER_OF(job, struct editing, job);
    struct pick *pick = editing->pick;
    const struct result *result = &pick->view->result;
    int64_t started_us = clock_us();
    draft_from_all(&editing->edition.draft, result, pick->program->plan, editing->rows);
    editing->succeeded =
        edition_encode(&editing->edition, result, pick->reload->hub->settings, &editing->err);
    pick->cost_us += clock_us() - started_us;
}

static void publish(struct editing *editing)
{
    struct pick *pick = editing->pick;
    struct view *view = pick->view;
    if (pick->program->meaning != view->program->meaning) {
        end_reads(view, false);
        requeue(view);
    } else if (!editing->succeeded) {
        view_fail(view, &editing->err);
    } else {
        view_publish(view, &editing->edition);
        view_set_terms(view, &pick->terms);
        note_cost(view, pick->cost_us);
        view->schema_check = 0;
        view->is_provisional = pick->is_provisional;
        view->read_us = clock_us();
        go_on_after_reload(view);
    }
}

static void end_part(struct reload *reload);

static void on_edited(struct job *job, bool stopping)
{
    struct editing *editing = CONTAINER_OF(job, struct editing, job);
    if (!stopping && editing->pick->view->state == VIEW_RELOADING)
        publish(editing);
    edition_fini(&editing->edition);
    PQclear(editing->rows);
    end_part(editing->pick->reload);
    free(editing);
}

static void conclude(struct pick *pick)
{
    PGresult *rows = pick->rows;
    pick->rows = NULL;
    if (!rows || pick->view->state != VIEW_RELOADING) {
        PQclear(rows);
        return;
    }
    struct editing *editing = mem_alloc(sizeof *editing);
    editing->job = (struct job){.run = edit, .on_done = on_edited};
    editing->pick = pick;
    editing->rows = rows;
    editing->edition = view_next_edition(pick->view, pick->round, true);
    pick->reload->awaited++;
    if (PQresultMemorySize(rows) > LARGE_RESULT_BYTES) {
        worker_submit(&pick->reload->hub->editor, &editing->job);
    } else {
        edit(&editing->job);
        on_edited(&editing->job, false);
    }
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

static void count_job(const struct reload *reload, int delta)
{
    reload->hub->reload_jobs += delta;
    reload->hub->slow_reload_jobs += reload->is_slow ? delta : 0;
}

static void end_part(struct reload *reload)
{
    if (--reload->awaited)
        return;
    struct hub *hub = reload->hub;
    count_job(reload, -1);
    VEC_EACH (pick, &reload->picks) {
        term_reading_fini(&pick->terms);
        view_unref(pick->view);
        program_unref(hub, pick->program);
    }
    VEC_FINI(&reload->picks);
    free(reload);
    hub_nudge(hub);
}

static void on_all_read(void *context, const struct error *err)
{
    (void)err;
    struct reload *reload = context;
    reader_free(reload->reader);
    db_pool_release_reader(reload->hub->pool, reload->conn);
    reload->hub->reload_holds_rounds &= !reload->holds_rounds;
    hub_nudge(reload->hub);
    end_part(reload);
}

void reload_start(struct hub *hub, struct db_conn *conn, struct reader *reader, uint64_t round)
{
    struct choice choice = choose_reloads(hub, round);
    if (!choice.views.count) {
        reader_free(reader);
        db_pool_release_reader(hub->pool, conn);
        return;
    }
    struct reload *reload = mem_alloc(sizeof *reload);
    *reload = (struct reload){.hub = hub,
                              .conn = conn,
                              .reader = reader,
                              .holds_rounds = choice.is_cheap,
                              .is_slow = choice.is_slow,
                              .awaited = 1};
    VEC_EACH (chosen, &choice.views)
        VEC_PUSH(&reload->picks, (struct pick){.reload = reload,
                                               .view = view_ref(chosen->view),
                                               .program = program_ref(chosen->view->program),
                                               .round = round,
                                               .expected_us = chosen->expected_us,
                                               .is_slow = chosen->is_slow});
    VEC_FINI(&choice.views);
    VEC_EACH (pick, &reload->picks)
        queue_reads(reload, pick);
    count_job(reload, 1);
    hub->reload_holds_rounds = reload->holds_rounds;
    reader_run(reader, capture_lookout(hub->capture), on_all_read, reload);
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
