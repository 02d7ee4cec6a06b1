#include "feed/feed.h"

#include "base/clock.h"
#include "feed/chunks.h"
#include "feed/encoding.h"
#include "feed/install.h"
#include "feed/record.h"
#include "feed/roster.h"
#include "feed/source/journal/journal.h"
#include "feed/source/journal/keeper.h"
#include "feed/tables.h"

#include <poll.h>

enum { STANDBY_POLL_MS = 200, RETRY_MS = 500, CHECK_EVERY_US = 1000 * 1000 };

/* One try, on one set of connections. */
struct run {
    const struct settings *settings;
    struct feed_request *request;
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
        if (tries == 0)
            log_info("feed %s is running elsewhere; waiting as its standby", run->consumer.name);
        poll(NULL, 0, STANDBY_POLL_MS);
    }
    return true;
}

/* Going on from another feed's last commit would pass over this one's events before it. */
static bool check_file_is_own(const struct consumer *consumer, const struct record *commit,
                              struct error *err)
{
    struct buf name = {0};
    bool own =
        !json_span_decode(&name, commit->feed) || strcmp(buf_str(&name), consumer->name) == 0;
    buf_fini(&name);
    return own || error_set(err, ERR_FAILED, "give each feed a file of its own",
                            "%s was written by feed %.*s", consumer->output.name,
                            (int)commit->feed.len, commit->feed.at);
}

static bool open_output(struct run *run, struct position *in_file, struct error *err)
{
    struct consumer *consumer = &run->consumer;
    struct buf line = {0};
    struct record commit;
    bool ok =
        output_open(&consumer->output, run->request->out_path, &consumer->stored, &line, err) &&
        record_parse(&commit, buf_str(&line), line.len, err) &&
        check_file_is_own(consumer, &commit, err);
    if (ok) {
        *in_file = commit.position;
        if (commit.snapshot.len && position_same_history(in_file, &consumer->stored) &&
            position_compare(in_file, &consumer->stored) > 0 &&
            position_compare(in_file, &consumer->last_chunk) > 0)
            ok = consumer_adopt_chunk(consumer, in_file, commit.snapshot, err);
    }
    buf_fini(&line);
    return ok;
}

/*
 * The file wins over an earlier --from, so that a restart with the same arguments repeats nothing.
 */
static struct position choose_start(const struct run *run, const struct position *in_file)
{
    const struct position *asked = &run->request->from;
    if (asked->source &&
        (!position_same_history(asked, in_file) || position_compare(asked, in_file) > 0))
        return *asked;
    return in_file->source ? *in_file : run->consumer.stored;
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
                              .stopping = run->request->stopping};
    return source;
}

static bool start(struct run *run, struct error *err)
{
    struct consumer *consumer = &run->consumer;
    struct events *events = &consumer->events;
    struct position in_file;
    if (!tables_resolve(consumer, &run->request->tables, err) ||
        !consumer_load(consumer, run->settings->cdc == CDC_WAL ? SOURCE_WAL : SOURCE_JOURNAL,
                       err) ||
        !open_output(run, &in_file, err))
        return false;
    struct position from = choose_start(run, &in_file);
    struct tables_plan plan = plan_tables(run, &from);
    *events = (struct events){.out = &consumer->output.text,
                              .feed = consumer->name,
                              .has_history = from.source,
                              .raw = encoding_is_raw(consumer->db)};
    struct source *source = run->source = new_source(run);
    if (!source->kind->capture(source, err) || !source->kind->open(source, &from, err))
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
        if (!session_run(direct, "", err) || !check_tables(source, err))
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
    struct journal_setup setup;
    journal_setup_init(&setup, source->settings);
    bool ok = !source->arrived ||
              (check_tables(source, err) && journal_retain(source->consumer->db, &setup, err));
    journal_setup_fini(&setup);
    return ok;
}

static bool deliver(struct run *run, struct error *err)
{
    /* What was asked for this start is stored by now, and must not be repeated after an outage. */
    run->started = true;
    run->request->from = (struct position){0};
    run->request->snapshot_again = (struct table_patterns){0};
    run->request->skip_gap = false;

    struct source *source = run->source;
    struct journal_keeper *keeper = run->request->once ? NULL : journal_keeper_start(run->settings);
    bool ok = chunks_take_all(source, err) &&
              (run->request->once ? finish_once : follow)(source, err) && source_store(source, err);
    journal_keeper_stop(keeper);
    return ok;
}

static bool try_run(struct run *run, struct error *err)
{
    struct consumer *consumer = &run->consumer;
    bool locked = false;
    run->connected = consumer_connect(consumer, run->settings, err);
    bool ok = run->connected && feed_install(consumer->db, err) &&
              wait_for_name(run, &locked, err) &&
              (!locked || (start(run, err) && deliver(run, err)));
    if (run->source)
        run->source->kind->close(run->source);
    free(run->source);
    struct error unreported; /* the next start, or --drop, removes it too */
    if (!ok && consumer->source && !consumer->stored.source && err->code != ERR_UNAVAILABLE)
        roster_remove(consumer, &unreported);
    consumer_fini(consumer);
    return ok;
}

bool feed_run(const struct settings *settings, struct feed_request request, struct error *err)
{
    struct error logged = {0};
    for (bool patient = false; !*request.stopping; poll(NULL, 0, RETRY_MS)) {
        struct run run = {
            .settings = settings,
            .request = &request,
            .consumer = {.name = request.name,
                         .skip_partition_drops = request.skip_partition_drops},
        };
        if (try_run(&run, err))
            return true;
        patient |= run.connected && !request.once;
        if (err->code != ERR_TABLE_LOCKED && !(patient && err->code == ERR_UNAVAILABLE))
            return false;
        if (run.started || strcmp(err->message, logged.message) != 0)
            log_warning("feed %s will try again: %s", request.name, err->message);
        logged = *err;
    }
    return true;
}
