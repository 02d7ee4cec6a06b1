/* Reads the journal, in the order that sql/install/6_reading.sql gives its transactions. */
#include "feed/source/source.h"
#include "base/asset.h"
#include "feed/source/journal/events.h"
#include "feed/source/journal/journal.h"
#include "feed/table_list.h"

#include <poll.h>

enum { IDLE_POLL_MS = 50 };

struct journal {
    struct source source;
    struct position latest; /* the last transaction that is known to be numbered */
    bool has_barrier;
    struct journal_events events;
};

static struct journal *journal_of(struct source *source)
{
    return CONTAINER_OF(source, struct journal, source);
}

static bool check_listed(struct source *source, const struct table_list *list, struct error *err)
{
    struct consumer *consumer = source->consumer;
    PGresult *unlisted = db_query_pinned(
        consumer->db,
        "SELECT unnest($4::oid[]) EXCEPT"
        " SELECT relation FROM rowcast.feed_resolve($1, $2, $3) WHERE option <> 'off'",
        PARAMS(list->schemas.data, list->names.data, list->options.data, consumer->table_oids.data),
        err);
    bool ok = unlisted != NULL;
    if (PQntuples(unlisted))
        ok = error_set(err, ERR_BAD_SETTING,
                       "add it there, as in orders=full, or give a new feed REALTIME_CDC=wal",
                       "%s is not in ROWCAST_JOURNAL",
                       consumer_table(consumer, db_oid(unlisted, 0, 0))->label);
    PQclear(unlisted);
    return ok;
}

static bool capture(struct source *source, struct error *err)
{
    struct table_list list;
    table_list_init(&list, &source->settings->journal);
    bool ok = check_listed(source, &list, err) &&
              journal_provision(source->consumer->db, source->settings, err);
    table_list_fini(&list);
    return ok;
}

static bool restored(const struct journal *journal, struct error *err)
{
    return consumer_gap(journal->source.consumer,
                        "its position is not in this journal, which was restored from a backup, "
                        "made anew, or is another database's",
                        err);
}

static bool trimmed(const struct journal *journal, struct error *err)
{
    return consumer_gap(journal->source.consumer,
                        "retention has removed changes after its position (see "
                        "ROWCAST_JOURNAL_MAX_BYTES and ROWCAST_JOURNAL_MAX_AGE)",
                        err);
}

static bool take_latest(struct journal *journal, const PGresult *row, struct error *err)
{
    enum { HISTORY, SEQ, STAMP };
    struct position latest = {
        .source = SOURCE_JOURNAL,
        .history = (uint64_t)db_number(row, 0, HISTORY),
        .transaction = (uint64_t)db_number(row, 0, SEQ),
        .stamp_us = (uint64_t)db_number(row, 0, STAMP),
        .index = INDEX_END,
    };
    if (journal->latest.source && !position_same_history(&latest, &journal->latest))
        return restored(journal, err);
    journal->latest = latest;
    return true;
}

/* Numbers exactly what the reader's new snapshot sees; with no reader, all that has committed. */
static bool number(struct journal *journal, PGconn *reader, struct error *err)
{
    PGconn *db = journal->source.consumer->db;
    PGresult *seen = NULL;
    PGresult *row = NULL;
    if (db_transaction_begin(db, err) &&
        (!reader ||
         (db_run(db, "LOCK rowcast.journal_state IN EXCLUSIVE MODE", err) &&
          (seen = db_query_pinned(reader, "SELECT pg_current_snapshot()", NO_PARAMS, err)))))
        row = db_query_pinned(db, "SELECT * FROM rowcast.journal_sequence($1)",
                              PARAMS(seen ? PQgetvalue(seen, 0, 0) : NULL), err);
    bool ok = db_transaction_end(db, row != NULL, err) && take_latest(journal, row, err);
    PQclear(row);
    PQclear(seen);
    return ok;
}

static bool check_position(struct journal *journal, const struct position *from, struct error *err)
{
    PGresult *row = db_query_pinned(journal->source.consumer->db,
                                    "SELECT stamp FROM rowcast.journal_commits WHERE seq = $1",
                                    PARAMS(number_text((int64_t)from->transaction).text), err);
    bool ok = row != NULL;
    if (ok && !PQntuples(row) && from->transaction < journal->latest.transaction)
        ok = trimmed(journal, err);
    else if (ok && (!PQntuples(row) || (uint64_t)db_number(row, 0, 0) != from->stamp_us))
        ok = restored(journal, err);
    PQclear(row);
    return ok;
}

static bool open_journal(struct source *source, struct position *from, struct error *err)
{
    struct journal *journal = journal_of(source);
    struct consumer *consumer = source->consumer;
    journal->events.consumer = consumer;
    source->resumed = true;
    if (!number(journal, NULL, err))
        return false;
    if (!from->source)
        *from = journal->latest;
    if (!position_same_history(from, &journal->latest))
        return restored(journal, err);
    if (position_same_group(from, &consumer->stored) && from->index == consumer->stored.index &&
        from->stamp_us == consumer->stored.stamp_us) {
        source->passed = consumer->stored_passed;
        return true;
    }
    bool inside = !from->chunk && from->index != INDEX_END && from->transaction;
    source->passed = from->transaction - inside;
    return check_position(journal, from, err);
}

static bool set_barrier(struct source *source, PGconn *reader, Oid table, struct error *err)
{
    (void)table;
    journal_of(source)->has_barrier = true;
    source->arrived = false;
    return number(journal_of(source), reader, err);
}

static bool write_changes(struct journal *journal, const char *after, const char *through,
                          struct error *err)
{
    struct consumer *consumer = journal->source.consumer;
    struct buf sql = {0};
    buf_printf(&sql, asset_text("server/feed/sql/journal_changes.sql"), after, through,
               consumer->table_oids.data);
    bool ok = journal_events_write(&journal->events, journal->latest.history, sql.data, err);
    buf_fini(&sql);
    return ok;
}

/* In one snapshot, so that retention cannot take a part. */
static bool read_batch(struct journal *journal, struct error *err)
{
    struct source *source = &journal->source;
    PGconn *db = source->consumer->db;
    struct number_text after = number_text((int64_t)source->passed);
    if (!db_transaction_begin_with(db, asset_text("server/feed/sql/reader_begin.sql"), err))
        return false;

    output_defer(&source->consumer->output);
    PGresult *end = db_query_pinned(
        db, asset_text("server/feed/sql/journal_batch.sql"),
        PARAMS(after.text, number_text((int64_t)journal->latest.transaction).text), err);
    bool ok = end && (PQntuples(end) || trimmed(journal, err)) &&
              write_changes(journal, after.text, PQgetvalue(end, 0, 0), err);
    if (ok)
        source->passed = (uint64_t)db_number(end, 0, 0);
    PQclear(end);

    ok = db_transaction_end(db, ok, err);
    output_resume(&source->consumer->output);
    return ok;
}

static bool step(struct source *source, struct error *err)
{
    struct journal *journal = journal_of(source);
    if (!journal->has_barrier && source->passed == journal->latest.transaction) {
        poll(NULL, 0, IDLE_POLL_MS);
        if (!number(journal, NULL, err))
            return false;
    }
    if (source->passed != journal->latest.transaction && !read_batch(journal, err))
        return false;
    if (journal->has_barrier && source->passed == journal->latest.transaction) {
        journal->has_barrier = false;
        source->arrived = true;
        source->cut = journal->latest;
    }
    return true;
}

static void close_journal(struct source *source)
{
    journal_events_fini(&journal_of(source)->events);
}

const struct source_kind journal_source = {
    .size = sizeof(struct journal),
    .worth_storing = 1,
    .capture = capture,
    .open = open_journal,
    .set_barrier = set_barrier,
    .step = step,
    .close = close_journal,
};
