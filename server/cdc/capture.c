/* Brings the link to the database up, keeps it up, and feeds what it hears to the backlog. */
#include "cdc/state.h"

#include "base/hash.h"
#include "base/log.h"
#include "base/metrics.h"

static const double FIRST_RETRY_S = 0.05, LAST_RETRY_S = 2;

const char *capture_mode_name(enum capture_mode mode)
{
    return mode == CAPTURE_TRIGGER ? "trigger" : mode == CAPTURE_WAL ? "wal" : "api";
}

void capture_set_timer(struct capture *capture, double after_s)
{
    capture->timer.repeat = after_s;
    ev_timer_again(capture->loop, &capture->timer);
}

static void close_link(struct capture *capture)
{
    if (capture->channel)
        channel_close(capture->channel);
    if (capture->wal)
        wal_stream_close(capture->wal);
    lookout_leave(&capture->lookout);
    capture->channel = NULL;
    capture->wal = NULL;
    wal_keys_reset(&capture->wal_keys);
    backlog_forget_last_cut(&capture->backlog);
    capture->state = LINK_DOWN;
}

/* A failure that repeats is logged once. */
static void log_once(struct capture *capture, const char *doing, const struct error *err)
{
    if (strcmp(err->message, capture->last_failure.message) != 0)
        log_failure(LEVEL_WARNING, doing, err);
    capture->last_failure = *err;
}

static double retry_delay_s(int failures)
{
    double delay_s = FIRST_RETRY_S * (1 << (failures < 8 ? failures : 8));
    double jitter = (double)(random_u64() % 1000) / 2000;
    return (delay_s < LAST_RETRY_S ? delay_s : LAST_RETRY_S) * (0.5 + jitter);
}

static void lose_link(struct capture *capture, const struct error *err)
{
    struct error why = *err; /* `err` may go with the connection */
    enum link_state reached = capture->state;
    log_once(capture, reached == LINK_LIVE ? "capture is interrupted" : "capture cannot start yet",
             &why);
    close_link(capture);
    capture_set_timer(capture, retry_delay_s(capture->failures++));
    if (reached > LINK_CONNECTING)
        surveyor_reset(capture->surveyor);
    else if (!capture->coverage)
        surveyor_ask(capture->surveyor, 0); /* REST needs only a catalog */
    if (reached == LINK_LIVE) {
        metric_set(METRIC_CAPTURE_LIVE, 0);
        metric_add(METRIC_CAPTURE_GAPS, 1);
        capture->events->status_changed(capture->context, false, capture->mode);
    }
    cut_fail(capture, &why);
}

static void go_live(struct capture *capture)
{
    static const char *const descriptions[] = {
        [CAPTURE_TRIGGER] = "trigger",
        [CAPTURE_WAL] = "wal",
        [CAPTURE_API] = "application level (only writes through the REST API are announced)",
    };
    log_info(capture->was_live ? "capture has resumed in mode %s" : "capture mode: %s",
             descriptions[capture->mode]);
    capture->state = LINK_LIVE;
    capture->lookout.conn = channel_conn(capture->channel);
    capture->was_live = true;
    capture->failures = 0;
    capture->last_failure = (struct error){0};
    metric_set(METRIC_CAPTURE_LIVE, 1);
    backlog_doubt(&capture->backlog, ALL_TABLES);
    capture->events->status_changed(capture->context, true, capture->mode);
}

/*
 * Triggers say nothing while no instance listens, and a crash empties the side table. A
 * transaction that wrote at such a time may still be open.
 */
static void catch_up(struct capture *capture)
{
    if (capture->coverage->uses_triggers) {
        capture->state = LINK_CATCHING_UP;
        surveyor_ask(capture->surveyor, ERRAND_WRITERS);
    } else {
        go_live(capture);
    }
}

static void on_wal_streaming(void *context)
{
    struct capture *capture = context;
    surveyor_note_wal_streaming(capture->surveyor);
    catch_up(capture);
}

static bool on_wal_received(void *context, const char *data, size_t len, uint64_t *position,
                            struct error *err)
{
    struct capture *capture = context;
    return wal_keys_read(&capture->wal_keys, capture->coverage, data, len, position, err);
}

static void on_wal_advanced(void *context)
{
    cut_follow_wal(context);
}

static void on_wal_lost(void *context, const struct error *err, bool refused)
{
    struct capture *capture = context;
    if (refused) {
        surveyor_refuse_wal(capture->surveyor, err);
        capture->last_failure = *err;
    }
    lose_link(capture, err);
}

static void on_marked(void *context)
{
    static const struct wal_events wal_events = {.streaming = on_wal_streaming,
                                                 .received = on_wal_received,
                                                 .advanced = on_wal_advanced,
                                                 .lost = on_wal_lost};
    struct capture *capture = context;
    if (capture->state == LINK_LIVE) {
        capture->cut.awaits_mark = false;
        cut_proceed(capture);
    } else if (capture->state == LINK_STARTING && capture->mode == CAPTURE_WAL) {
        capture->state = LINK_OPENING_WAL;
        capture->wal = wal_stream_open(capture->loop, capture->settings->database_direct_url,
                                       &wal_events, capture);
    } else if (capture->state == LINK_STARTING) {
        catch_up(capture);
    }
}

/* The notification and the end of the survey that sent it come in either order. */
static void follow_probe(struct capture *capture)
{
    if (!capture->probe_sent)
        return;
    capture_set_timer(capture, capture->probe_heard ? 0 : PROBE_TIMEOUT_MS / 1000.0);
    if (capture->probe_heard) {
        capture->state = LINK_STARTING;
        capture->mode = capture->coverage->mode;
        channel_start(capture->channel, capture->mode);
    }
}

static void on_probed(void *context)
{
    struct capture *capture = context;
    capture->probe_heard = true;
    follow_probe(capture);
}

static void on_connected(void *context, const struct nonce *nonce)
{
    struct capture *capture = context;
    capture->state = LINK_PROBING;
    capture->probe_sent = capture->probe_heard = false;
    surveyor_ask_probe(capture->surveyor, nonce);
}

static void on_is_no_standby(void *context)
{
    struct capture *capture = context;
    if (capture->wal)
        wal_stream_confirm(capture->wal);
}

static void on_channel_lost(void *context, const struct error *err)
{
    lose_link(context, err);
}

static void on_announced(void *context, const struct announcement *announcement)
{
    struct capture *capture = context;
    const struct source *source = coverage_first(capture->coverage, announcement->relation);
    if (announcement->relation == ALL_TABLES) {
        backlog_add(&capture->backlog, FROM_ANNOUNCEMENT, ALL_TABLES, CHANGE_EVERYTHING,
                    announcement->transaction, NULL);
    } else if (source && source->cover != COVER_WAL) {
        announcement_read_keys(announcement, &capture->keys);
        coverage_report(capture->coverage, &capture->backlog, FROM_ANNOUNCEMENT,
                        announcement->relation, announcement->kind, announcement->transaction,
                        &capture->keys);
    }
}

static void on_overflowed(void *context)
{
    struct capture *capture = context;
    backlog_doubt(&capture->backlog, ALL_TABLES);
}

static bool on_snapshot_taken(void *context, const struct snapshot *snapshot)
{
    struct capture *capture = context;
    capture->wal_keys.recent_transaction = snapshot->xmax;
    return backlog_settle(&capture->backlog, snapshot);
}

static void open_link(struct capture *capture)
{
    static const struct channel_events events = {
        .connected = on_connected,
        .probed = on_probed,
        .marked = on_marked,
        .is_no_standby = on_is_no_standby,
        .lost = on_channel_lost,
        .heard = {.announced = on_announced,
                  .overflowed = on_overflowed,
                  .snapshot_taken = on_snapshot_taken},
    };
    capture->state = LINK_CONNECTING;
    capture->channel = channel_open(capture->loop, capture->settings->database_direct_url,
                                    capture->instance_id, &events, capture);
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, int revents)
{
    (void)revents;
    struct capture *capture = CONTAINER_OF(timer, struct capture, timer);
    struct error err;
    ev_timer_stop(loop, timer);
    if (capture->state == LINK_DOWN) {
        open_link(capture);
        return;
    }
    if (capture->state == LINK_PROBING)
        probe_explain_silence(&err);
    else
        error_fill(&err, ERR_UNAVAILABLE, "check the load on the database",
                   "changes have fallen %.0f s behind", timer->repeat);
    lose_link(capture, &err);
}

static void adopt_coverage(struct capture *capture, struct coverage *coverage)
{
    coverage_unref(capture->coverage);
    capture->coverage = coverage_ref(coverage);
    if (capture->state >= LINK_STARTING && coverage->mode != capture->mode) {
        struct error err;
        error_fill(&err, ERR_UNAVAILABLE, NULL, "the mode changes from %s to %s",
                   capture_mode_name(capture->mode), capture_mode_name(coverage->mode));
        lose_link(capture, &err);
    }
    capture->events->catalog_changed(capture->context, coverage->catalog);
}

static void adopt_doubts(struct capture *capture, const struct survey *survey)
{
    VEC_EACH (doubt, &survey->doubts)
        backlog_add(&capture->backlog,
                    doubt->transaction ? FROM_OPEN_TRANSACTION : FROM_ANNOUNCEMENT, doubt->table,
                    CHANGE_EVERYTHING, doubt->transaction, NULL);
    if (survey->doubts.count && capture->channel)
        channel_take_snapshot(capture->channel);
}

/* Without surveys, a revoked grant or a dropped trigger would go unnoticed. */
static void handle_failed_survey(struct capture *capture, const struct error *err)
{
    if (err->code == ERR_UNSUPPORTED)
        capture->events->gave_up(capture->context, err);
    else if (err->code == ERR_TABLE_LOCKED)
        log_failure(LEVEL_DEBUG, "the schema is being changed", err);
    else if (capture->state > LINK_PROBING)
        lose_link(capture, err);
    else
        log_once(capture, "capture cannot start yet", err);
}

static void on_surveyed(void *context, const struct survey *survey)
{
    struct capture *capture = context;
    if (capture->stopped)
        return;
    if (survey->coverage)
        adopt_coverage(capture, survey->coverage);
    adopt_doubts(capture, survey);
    if (survey->failed)
        handle_failed_survey(capture, &survey->error);
    if ((survey->errands & ERRAND_PROBE) && capture->state == LINK_PROBING) {
        capture->probe_sent = true;
        follow_probe(capture);
    }
    if ((survey->errands & ERRAND_WRITERS) && capture->state == LINK_CATCHING_UP)
        go_live(capture);
    if (survey->errands & ERRAND_ANSWER)
        capture->events->schema_checked(capture->context);
}

struct capture *capture_new(struct ev_loop *loop, const struct settings *settings,
                            const struct capture_events *events, void *context)
{
    struct capture *capture = mem_alloc(sizeof *capture);
    *capture = (struct capture){.loop = loop,
                                .settings = settings,
                                .events = events,
                                .context = context,
                                .instance_id = (int)(random_u64() & INT32_MAX),
                                .lookout.loop = loop,
                                .backlog = {.wake = events->wake, .context = context},
                                .wal_keys = {.backlog = &capture->backlog}};
    ev_timer_init(&capture->timer, on_timer, 0, 0);
    capture->surveyor = surveyor_new(loop, settings, capture->instance_id, on_surveyed, capture);
    open_link(capture);
    return capture;
}

void capture_stop(struct capture *capture)
{
    struct error why;
    error_fill(&why, ERR_UNAVAILABLE, "try again shortly", "the server is stopping");
    capture->stopped = true;
    capture_set_timer(capture, 0);
    if (capture->channel)
        channel_leave(capture->channel);
    close_link(capture);
    cut_fail(capture, &why);
}

void capture_free(struct capture *capture)
{
    ev_timer_stop(capture->loop, &capture->timer);
    close_link(capture);
    surveyor_free(capture->surveyor);
    coverage_unref(capture->coverage);
    backlog_fini(&capture->backlog);
    buf_fini(&capture->keys.text);
    buf_fini(&capture->cut.snapshot);
    free(capture);
}

struct lookout *capture_lookout(struct capture *capture)
{
    return &capture->lookout;
}

void capture_check_schema(struct capture *capture)
{
    surveyor_ask(capture->surveyor, ERRAND_ANSWER);
}

void capture_learn(struct capture *capture, struct hidden_read read)
{
    surveyor_learn(capture->surveyor, read);
}

bool capture_covers(const struct capture *capture, Oid table)
{
    VEC_EACH (uncovered, &capture->coverage->uncovered)
        if (*uncovered == table)
            return false;
    return true;
}
