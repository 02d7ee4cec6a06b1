#include "feed/feed.h"

#include "base/clock.h"
#include "feed/chunks.h"
#include "feed/install.h"
#include "feed/registry.h"
#include "feed/source/journal/journal.h"
#include "feed/source/wal/slot.h"
#include "feed/tables.h"

#include <poll.h>

enum { STANDBY_POLL_MS = 200, RETRY_MS = 500, CHECK_EVERY_US = 1000 * 1000 };

/* One try, on one set of connections. */
struct run {
    const struct settings *settings;
    struct feed_request *request;
    const struct sink_kind *sink_kind;
    struct feed_status *status;
    struct position stored_before; /* by this process, in an earlier try */
    struct consumer consumer;
    struct source *source;
    bool connected, started;
};

/* Sets `*locked` unless it is told to stop first. */
static bool wait_for_name(struct run *run, bool *locked, struct error *err)
{
    for (int tries = 0; !*run->request->stopping; tries++) {
        if (!consumer_try_lock(&run->consumer, locked, err))
            return false;
        if (*locked)
            break;
        run->status->state = FEED_STANDBY;
        if (tries == 0)
            log_info("feed %s is running elsewhere; waiting as its standby", run->consumer.name);
        poll(NULL, 0, STANDBY_POLL_MS);
    }
    return true;
}

static bool name_tables(struct consumer *consumer, struct sink_request *request, struct error *err)
{
    enum { OID, SCHEMA, NAME };
    PGresult *rows = db_query_pinned(consumer->db,
                                     "SELECT c.oid, nspname, relname FROM pg_class c"
                                     " JOIN pg_namespace n ON n.oid = relnamespace"
                                     " WHERE c.oid = ANY ($1::oid[]) ORDER BY 1",
                                     PARAMS(consumer->table_oids.data), err);
    struct arena *arena = &consumer->arena;
    request->table_count = (size_t)PQntuples(rows);
    struct sink_table *tables = ARENA_NEW(arena, struct sink_table, request->table_count);
    for (int row = 0; row < PQntuples(rows); row++)
        tables[row] = (struct sink_table){
            .oid = db_oid(rows, row, OID),
            .schema = arena_strdup(arena, PQgetvalue(rows, row, SCHEMA)),
            .name = arena_strdup(arena, PQgetvalue(rows, row, NAME)),
        };
    request->tables = tables;
    return db_ok(rows);
}

static bool open_output(struct run *run, struct error *err)
{
    struct consumer *consumer = &run->consumer;
    struct sink_request request = {
        .target = run->request->to_url ? run->request->to_url : run->request->out_path,
        .feed = consumer->name,
        .holder = consumer->holder.text,
        .stored = consumer->stored,
        .skipped_rows = run->request->skipped_rows,
        .settings = run->settings,
        .status = run->status,
        .stopping = run->request->stopping,
        .lock_socket = PQsocket(consumer->direct),
    };
    if (!name_tables(consumer, &request, err) ||
        !output_open(&consumer->output, run->sink_kind, &request, err))
        return false;

    /* The destination may have a snapshot chunk that the last run did not live to store. */
    const struct sink *sink = consumer->output.sink;
    struct json_span progress = {sink->held_snapshot.data, sink->held_snapshot.len};
    bool unstored = progress.len && position_same_history(&sink->held, &consumer->stored) &&
                    position_compare(&sink->held, &consumer->stored) > 0 &&
                    position_compare(&sink->held, &consumer->last_chunk) > 0;
    return !unstored || consumer_adopt_chunk(consumer, &sink->held, progress, err);
}

/*
 * What the destination holds wins over an earlier --from, so that a restart with the same arguments
 * repeats nothing.
 */
static struct position choose_start(const struct run *run)
{
    const struct position *asked = &run->request->from;
    const struct position *held = &run->consumer.output.sink->held;
    if (asked->source && (!position_same_history(asked, held) || position_compare(asked, held) > 0))
        return *asked;

    if (asked->source && position_compare(asked, held) < 0)
        log_info("%s has had the events after --from, so the feed goes on after its last",
                 run->consumer.output.sink->name);
    return held->source ? *held : run->consumer.stored;
}

static struct tables_plan plan_tables(const struct run *run, const struct position *start)
{
    const struct consumer *consumer = &run->consumer;
    const struct feed_request *request = run->request;
    bool known = consumer->stored.source;
    bool inside_snapshot = known ? position_compare(start, &consumer->last_chunk) < 0
                                 : start->chunk && start->index != INDEX_END;
    return (struct tables_plan){
        .snapshot_new = !request->no_snapshot && (known || !start->source),
        .snapshot_all = !request->no_snapshot && inside_snapshot,
        .again = &request->snapshot_again,
        .skip_gap = request->skip_gap,
    };
}

static struct source *new_source(struct run *run)
{
    const struct source_kind *kind =
        run->consumer.source == SOURCE_WAL ? &wal_source : &journal_source;
    struct source *source = mem_alloc(kind->size);
    *source = (struct source){.kind = kind,
                              .consumer = &run->consumer,
                              .settings = run->settings,
                              .stopping = run->request->stopping,
                              .delivered_before = run->stored_before};
    return source;
}

/*
 * The destination may remember what this process does not. Events from before the last run have
 * been accounted for: they may be those of a consumer that was dropped after a restore.
 */
static bool ask_destination(struct source *source, struct error *err)
{
    struct consumer *consumer = source->consumer;
    struct sink *sink = consumer->output.sink;
    if (!sink->kind->find_newest || consumer->stored.source != SOURCE_JOURNAL)
        return true;

    struct position newest = {0};
    if (!sink->kind->find_newest(sink, &newest, err))
        return false;
    if (newest.stamp_us > consumer->last_run_us &&
        position_compare(&newest, &source->delivered_before) > 0)
        source->delivered_before = newest;
    return true;
}

static bool start(struct run *run, struct error *err)
{
    struct consumer *consumer = &run->consumer;
    struct events *events = &consumer->events;
    if (!tables_resolve(consumer, &run->request->tables, err) ||
        !consumer_load(consumer, run->settings->cdc == CDC_WAL ? SOURCE_WAL : SOURCE_JOURNAL,
                       err) ||
        !open_output(run, err))
        return false;
    struct position from = choose_start(run);
    struct tables_plan plan = plan_tables(run, &from);
    events->out = &consumer->output.text;
    events->has_history = from.source;

    struct source *source = run->source = new_source(run);
    if (!source->kind->capture(source, err))
        return false;
    feed_mend_grants(consumer->db, &run->settings->client_roles);
    if (!ask_destination(source, err) || !source->kind->open(source, &from, err))
        return false;

    events->delivered = from;
    if (position_compare(&from, &consumer->last_chunk) < 0)
        consumer->last_chunk = (struct position){0};
    Oid doubted = InvalidOid;
    if (!tables_register(consumer, &plan, err) || !tables_check(consumer, &doubted, err) ||
        !source_store(source, err))
        return false;
    log_info("feed %s reads the %s", consumer->name, consumer->slot ? "WAL" : "journal");
    return true;
}

static bool check_tables(struct source *source, struct error *err)
{
    for (Oid doubted = InvalidOid; tables_check(source->consumer, &doubted, err);) {
        if (!doubted)
            return chunks_take_all(source, err); /* of tables that a migration has rewritten */
        if (!source_catch_up(source, NULL, 0, err) || !source_store(source, err))
            return false;
        if (!source->arrived)
            return true;
    }
    return false;
}

static bool follow(struct source *source, struct error *err)
{
    PGconn *direct = source->consumer->direct;
    for (int64_t checked_us = clock_us(); !source_should_stop(source);) {
        if (!source_advance(source, err))
            return false;
        if (clock_us() - checked_us < CHECK_EVERY_US)
            continue;
        if (!db_run(direct, "", err) || !source_check(source, err) || !check_tables(source, err))
            return false;
        checked_us = clock_us();
    }
    return true;
}

static bool finish_once(struct source *source, struct error *err)
{
    if (source_should_stop(source))
        return true;
    if (!source_catch_up(source, NULL, 0, err) || !source_store(source, err))
        return false;

    const struct settings *settings = source->settings;
    return !source->arrived || (check_tables(source, err) &&
                                journal_trim(source->consumer->db, settings->journal_max_age_ms,
                                             settings->journal_max_bytes, err));
}

static bool deliver(struct run *run, struct error *err)
{
    /* What was asked for this start is stored by now, and must not be repeated after an outage. */
    run->started = true;
    run->request->from = (struct position){0};
    run->request->snapshot_again = (struct table_patterns){0};
    run->request->skip_gap = false;

    struct source *source = run->source;
    struct journal_maintenance *maintenance =
        run->request->once ? NULL : journal_maintenance_start(run->settings);
    run->status->state = FEED_SNAPSHOT;
    run->status->retrying = false;
    bool ok = chunks_take_all(source, err);

    run->status->state = FEED_STREAMING;
    ok =
        ok && (run->request->once ? finish_once : follow)(source, err) && source_store(source, err);
    journal_maintenance_stop(maintenance);
    return ok;
}

/*
 * A WAL feed that would count as a synchronous standby is refused before it writes anything: with
 * no real standby, its first commit would wait for ever.
 */
static bool check_may_stream(struct run *run, struct error *err)
{
    PGconn *db = run->consumer.db;
    if (slot_check_not_synchronous(db, err))
        return true;
    if (err->code != ERR_UNSUPPORTED)
        return false;

    struct error uninstalled;
    PGresult *known =
        db_query_pinned(db, "SELECT source = 'wal' FROM rowcast.consumers WHERE name = $1",
                        PARAMS(run->consumer.name), &uninstalled);
    bool reads_wal = PQntuples(known) ? db_flag(known, 0, 0) : run->settings->cdc == CDC_WAL;
    PQclear(known);
    return !reads_wal;
}

static bool try_run(struct run *run, struct error *err)
{
    struct consumer *consumer = &run->consumer;
    bool locked = false;
    run->connected = consumer_connect(consumer, run->settings, err);
    bool ok = run->connected && check_may_stream(run, err) && feed_install(consumer->db, err) &&
              wait_for_name(run, &locked, err) &&
              (!locked || (start(run, err) && deliver(run, err)));
    if (run->source)
        run->source->kind->close(run->source);
    free(run->source);
    struct error unreported; /* the next start, or --drop, removes it too */
    if (!ok && consumer->source && !consumer->stored.source && err->code != ERR_UNAVAILABLE)
        registry_remove(consumer, &unreported);
    consumer_fini(consumer);
    return ok;
}

static bool keep_running(struct run first, struct error *err)
{
    const struct feed_request *request = first.request;
    struct error logged = {0};
    for (bool has_connected = false; !*request->stopping; poll(NULL, 0, RETRY_MS)) {
        struct run run = first;
        if (try_run(&run, err))
            return true;

        has_connected |= run.connected;
        if (run.started)
            first.stored_before = run.consumer.stored;
        bool patient = run.consumer.output.failed || (has_connected && !request->once);
        if (err->code != ERR_TABLE_LOCKED && !(patient && err->code == ERR_UNAVAILABLE))
            return false;

        run.status->state = FEED_CONNECTING;
        run.status->retries++;
        if ((run.started && !run.consumer.output.failed) ||
            strcmp(err->message, logged.message) != 0)
            log_warning("feed %s will try again: %s", request->name, err->message);
        logged = *err;
    }
    return true;
}

bool feed_run(const struct settings *settings, struct feed_request request,
              struct feed_status *status, struct error *err)
{
    struct run run = {
        .settings = settings,
        .request = &request,
        .sink_kind = request.to_url ? output_kind_for_url(request.to_url, settings, err)
                                    : output_kind_for_path(request.out_path),
        .status = status,
        .consumer = {.name = request.name, .skip_partition_drops = request.skip_partition_drops},
    };
    return run.sink_kind && keep_running(run, err);
}
