/*
 * Reads the journal, in the order that sql/install/6_reading.sql gives its transactions.
 *
 * It numbers what has committed, then reads the transactions up to the latest number in batches,
 * each in a short transaction of its own. The rows' JSON was made when they were written, and is
 * only copied into events here. Each row names the shape that its table had then.
 */
#include "feed/source/source.h"
#include "base/asset.h"
#include "base/hash.h"
#include "base/quote.h"
#include "feed/source/journal/journal.h"
#include "feed/tables.h"

#include <assert.h>
#include <poll.h>

enum { IDLE_POLL_MS = 50 };

struct journal {
    struct source source;
    struct position latest;  /* the last transaction that is known to be numbered */
    struct position current; /* of the transaction being written */
    bool has_barrier;        /* at `latest` */

    struct stored_shape *shapes; /* by id */
    struct buf shape_ids;        /* as an SQL array */
};

struct stored_shape {
    uint64_t id;
    struct shape shape;
    UT_hash_handle hh;
};

static struct stored_shape *find_shape(const struct journal *journal, uint64_t id)
{
    struct stored_shape *stored;
    HASH_FIND(hh, journal->shapes, &id, sizeof id, stored);
    return stored;
}

static bool load_new_shapes(struct journal *journal, struct error *err)
{
    enum { ID, SCHEMA, TABLE, COLUMNS };
    if (!journal->shape_ids.len)
        buf_add_str(&journal->shape_ids, "{}");
    PGresult *rows = db_query_pinned(
        journal->source.consumer->rows,
        "SELECT DISTINCT ON (id) id, schema_name, table_name, columns FROM rowcast.journal_shapes"
        " WHERE relation = ANY ($1) AND id <> ALL ($2)",
        PARAMS(journal->source.consumer->table_oids.data, journal->shape_ids.data), err);
    for (int row = 0; row < PQntuples(rows); row++) {
        struct stored_shape *stored = mem_alloc(sizeof *stored);
        stored->id = (uint64_t)db_number(rows, row, ID);
        shape_init(&stored->shape, PQgetvalue(rows, row, SCHEMA), PQgetvalue(rows, row, TABLE),
                   PQgetvalue(rows, row, COLUMNS));
        HASH_ADD(hh, journal->shapes, id, sizeof stored->id, stored);
        quote_array_append(&journal->shape_ids, PQgetvalue(rows, row, ID));
    }
    return db_ok(rows);
}

/* A trigger sees NULL in a virtual column, which is not its value. */
static void add_without_virtual(struct buf *out, const struct shape *shape, struct copy_field image)
{
    struct json_cursor cursor = json_span_enter((struct json_span){image.data, image.len});
    json_begin_object(out, NULL);
    for (struct json_span name, value; json_cursor_next_member(&cursor, &name, &value);) {
        const struct shape_column *column = shape_find(shape, name);
        if (column && column->is_virtual)
            continue;
        json_put_name(out, NULL);
        events_add_json(out, name.at, (size_t)(value.at + value.len - name.at));
    }
    json_end_object(out);
}

static void add_image(struct buf *out, const char *member, const struct shape *shape,
                      struct copy_field image)
{
    json_put_name(out, member);
    if (!image.data)
        buf_add_str(out, "null");
    else if (shape->has_virtual)
        add_without_virtual(out, shape, image);
    else
        events_add_json(out, image.data, image.len);
}

static void list_unavailable(struct buf *out, const struct shape *shape, bool has_image)
{
    size_t count = 0;
    VEC_EACH (column, &shape->columns)
        if (column->is_virtual || (!has_image && !column->is_key))
            events_add_unavailable(out, column->name, &count);
}

/* A row before or after a change. Without its image, `texts` has those of its key alone. */
struct stored_row {
    struct copy_field image, texts;
};

static void write_event(struct events *events, const struct event *event, struct copy_field key,
                        struct stored_row before, struct stored_row after)
{
    if (!event_open(events, event))
        return;

    add_image(events->out, NULL, event->shape, key);
    add_image(events->out, "before", event->shape, before.image);
    add_image(events->out, "after", event->shape, after.image);
    if (before.texts.data && (before.image.data || event->op == 'd'))
        json_put_raw_len(events->out, "before_text", before.texts.data, before.texts.len);
    if (after.texts.data)
        json_put_raw_len(events->out, "after_text", after.texts.data, after.texts.len);

    bool has_image = (event->op == 'd' ? before : after).image.data != NULL;
    if (!has_image || event->shape->has_virtual)
        list_unavailable(events->out, event->shape, has_image);
    event_close(events, event);
}

/* An update that changed the key becomes a delete and an insert. */
static void write_change(struct events *events, struct event event, struct copy_row *row)
{
    static const struct stored_row none;
    struct copy_field key = copy_row_field(row);
    struct copy_field old_key = copy_row_field(row);
    struct stored_row before = {.image = copy_row_field(row)};
    struct stored_row after = {.image = copy_row_field(row)};
    before.texts = copy_row_field(row);
    after.texts = copy_row_field(row);

    if (old_key.data) {
        struct event removal = event;
        removal.op = 'd';
        removal.slot = SLOT_OLD_KEY;
        write_event(events, &removal, old_key, before, none);
        event.op = 'c';
        before = none;
    }
    write_event(events, &event, key, event.op == 'c' ? none : before,
                event.op == 'd' ? none : after);
}

static void enter_transaction(struct journal *journal, struct copy_row *row)
{
    struct group group = {.position = journal->current};
    group.position.transaction = copy_row_number(row);
    group.position.stamp_us = copy_row_number(row);
    group.transaction_id = copy_row_number(row);
    group.lsn = copy_row_number(row);
    group.time_ms = copy_row_number(row);
    if (group.position.transaction == journal->current.transaction)
        return;

    assert(group.position.transaction > journal->current.transaction);
    journal->current = group.position;
    events_commit(&journal->source.consumer->events, INDEX_END, NULL);
    events_begin(&journal->source.consumer->events, &group);
}

static bool on_row(void *context, struct copy_row *row, struct error *err)
{
    struct journal *journal = context;
    struct consumer *consumer = journal->source.consumer;
    enter_transaction(journal, row);
    uint64_t change = copy_row_number(row);
    struct feed_table *table = consumer_table(consumer, (Oid)copy_row_number(row));
    const struct stored_shape *stored = find_shape(journal, copy_row_number(row));
    if (!stored)
        return consumer_gap(consumer, "rowcast.journal_shapes has lost a row", err);
    struct event event = {(char)copy_row_number(row), change, SLOT_CHANGE, &stored->shape,
                          &table->announced};
    Oid partition = (Oid)copy_row_number(row);
    if (partition)
        consumer_saw_partition(table, partition);

    table->truncated |= event.op == 't';
    if (event.op == 't')
        events_add_truncate(&consumer->events, &event);
    else
        write_change(&consumer->events, event, row);
    return output_flush_if_full(&consumer->output, err);
}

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
                        "lost changes in a failover, was made anew, or is another database's",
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

enum whereabouts { KEPT, TRIMMED, UNDONE };

static bool find_position(struct journal *journal, const struct position *position,
                          enum whereabouts *found, struct error *err)
{
    PGresult *row = db_query_pinned(journal->source.consumer->db,
                                    "SELECT stamp FROM rowcast.journal_commits WHERE seq = $1",
                                    PARAMS(number_text((int64_t)position->transaction).text), err);
    if (PQntuples(row))
        *found = (uint64_t)db_number(row, 0, 0) == position->stamp_us ? KEPT : UNDONE;
    else
        *found = position->transaction < journal->latest.transaction ? TRIMMED : UNDONE;
    return db_ok(row);
}

static bool check_position(struct journal *journal, const struct position *from, struct error *err)
{
    enum whereabouts found;
    if (!find_position(journal, from, &found, err))
        return false;
    if (found == TRIMMED)
        return trimmed(journal, err);
    return found == KEPT || restored(journal, err);
}

/*
 * A failover or a restore can take the consumer's row back together with changes that it has
 * delivered. The next start may not know of those, and would go on as if nothing had happened. So
 * this one stores a position that no journal has.
 */
static bool check_nothing_undone(struct journal *journal, struct error *err)
{
    const struct position *before = &journal->source.delivered_before;
    struct consumer *consumer = journal->source.consumer;
    if (!position_same_history(before, &consumer->stored) ||
        before->transaction <= consumer->stored_passed)
        return true;
    enum whereabouts found;
    if (!find_position(journal, before, &found, err))
        return false;
    if (found != UNDONE)
        return true;

    consumer->events.delivered = (struct position){.source = SOURCE_JOURNAL};
    return consumer_store(consumer, consumer->stored_passed, err) && restored(journal, err);
}

static bool open_journal(struct source *source, struct position *from, struct error *err)
{
    struct journal *journal = journal_of(source);
    struct consumer *consumer = source->consumer;
    source->resumed = true;
    if (!number(journal, NULL, err) || !check_nothing_undone(journal, err))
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
    journal->current =
        (struct position){.source = SOURCE_JOURNAL, .history = journal->latest.history};

    bool ok =
        load_new_shapes(journal, err) && db_copy(consumer->rows, sql.data, on_row, journal, err);
    if (ok)
        events_commit(&consumer->events, INDEX_END, NULL);
    buf_fini(&sql);
    return ok;
}

/* In one snapshot, so that retention cannot take a part. */
static bool read_batch(struct journal *journal, struct error *err)
{
    struct source *source = &journal->source;
    PGconn *db = source->consumer->rows;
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
    struct journal *journal = journal_of(source);
    for (struct stored_shape *stored = journal->shapes; stored; stored = stored->hh.next)
        shape_fini(&stored->shape);
    HASH_FREE_ALL(journal->shapes);
    buf_fini(&journal->shape_ids);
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
