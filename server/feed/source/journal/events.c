#include "feed/source/journal/events.h"

#include "base/hash.h"
#include "base/quote.h"

struct stored_shape {
    uint64_t id;
    struct shape shape;
    UT_hash_handle hh;
};

static struct stored_shape *find_shape(const struct journal_events *events, uint64_t id)
{
    struct stored_shape *stored;
    HASH_FIND(hh, events->shapes, &id, sizeof id, stored);
    return stored;
}

static bool load_new_shapes(struct journal_events *events, struct error *err)
{
    enum { ID, SCHEMA, TABLE, COLUMNS };
    if (!events->shape_ids.len)
        buf_add_str(&events->shape_ids, "{}");
    PGresult *rows = db_query_pinned(
        events->consumer->db,
        "SELECT DISTINCT ON (id) id, schema_name, table_name, columns FROM rowcast.journal_shapes"
        " WHERE relation = ANY ($1) AND id <> ALL ($2)",
        PARAMS(events->consumer->table_oids.data, events->shape_ids.data), err);
    for (int row = 0; row < PQntuples(rows); row++) {
        struct stored_shape *stored = mem_alloc(sizeof *stored);
        stored->id = (uint64_t)db_number(rows, row, ID);
        shape_init(&stored->shape, PQgetvalue(rows, row, SCHEMA), PQgetvalue(rows, row, TABLE),
                   PQgetvalue(rows, row, COLUMNS));
        HASH_ADD(hh, events->shapes, id, sizeof stored->id, stored);
        quote_array_append(&events->shape_ids, PQgetvalue(rows, row, ID));
    }
    return db_ok(rows);
}

/* A trigger sees NULL in a virtual column, which is not its value. */
static void add_without_virtual(struct buf *out, const struct shape *shape, struct copy_field image)
{
    struct json_cursor cursor = json_span_enter((struct json_span){image.data, image.len});
    char separator = '{';
    for (struct json_span name, value; json_cursor_next_member(&cursor, &name, &value);) {
        const struct shape_column *column = shape_find(shape, name);
        if (column && column->is_virtual)
            continue;
        buf_add_char(out, separator);
        events_add_json(out, name.at, (size_t)(value.at + value.len - name.at));
        separator = ',';
    }
    buf_add_char(out, '}');
}

static void add_image(struct buf *out, const char *member, const struct shape *shape,
                      struct copy_field image)
{
    buf_add_str(out, member);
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

    add_image(events->out, "", event->shape, key);
    add_image(events->out, ",\"before\":", event->shape, before.image);
    add_image(events->out, ",\"after\":", event->shape, after.image);
    if (before.image.data || event->op == 'd')
        events_add_texts(events->out, "before", before.texts.data, before.texts.len);
    events_add_texts(events->out, "after", after.texts.data, after.texts.len);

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

static void enter_transaction(struct journal_events *events, struct copy_row *row)
{
    struct group group = {.position = events->position};
    group.position.transaction = copy_row_number(row);
    group.position.stamp_us = copy_row_number(row);
    group.transaction_id = copy_row_number(row);
    group.lsn = copy_row_number(row);
    group.time_ms = copy_row_number(row);
    if (group.position.transaction == events->position.transaction)
        return;
    events->position = group.position;
    events_commit(&events->consumer->events, INDEX_END, "");
    events_begin(&events->consumer->events, &group);
}

static bool on_row(void *context, struct copy_row *row, struct error *err)
{
    struct journal_events *events = context;
    struct consumer *consumer = events->consumer;
    enter_transaction(events, row);
    uint64_t change = copy_row_number(row);
    struct feed_table *table = consumer_table(consumer, (Oid)copy_row_number(row));
    const struct stored_shape *stored = find_shape(events, copy_row_number(row));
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

bool journal_events_write(struct journal_events *events, uint64_t history, const char *query,
                          struct error *err)
{
    events->position = (struct position){.source = SOURCE_JOURNAL, .history = history};
    if (!load_new_shapes(events, err) || !db_copy(events->consumer->db, query, on_row, events, err))
        return false;
    events_commit(&events->consumer->events, INDEX_END, "");
    return true;
}

void journal_events_fini(struct journal_events *events)
{
    struct stored_shape *stored = events->shapes;
    HASH_CLEAR(hh, events->shapes);
    while (stored) {
        struct stored_shape *next = stored->hh.next;
        shape_fini(&stored->shape);
        free(stored);
        stored = next;
    }
    buf_fini(&events->shape_ids);
}
