#include "feed/source/wal/events.h"

#include "feed/chunks.h"

enum { MOST_UNCONVERTED_BYTES = 1024 * 1024 };

enum side { OLD, NEW };
enum part { WHOLE_ROW, KEY_ONLY };

struct row_change {
    struct feed_table *table;
    const struct wal_relation *relation;
    bool moved_without_toast; /* the key changed, and the new row lacks a value */
};

void wal_events_init(struct wal_events *events, struct consumer *consumer)
{
    events->consumer = consumer;
    events->relations = mem_alloc(consumer->tables.count * sizeof *events->relations);
}

void wal_events_fini(struct wal_events *events)
{
    for (size_t i = 0; events->relations && i < events->consumer->tables.count; i++)
        wal_relation_fini(&events->relations[i]);
    free(events->relations);
    values_fini(&events->values);
}

static struct wal_relation *relation_of(const struct wal_events *events,
                                        const struct feed_table *table)
{
    return &events->relations[table - events->consumer->tables.items];
}

static const struct pgoutput_value *value_of(const struct wal_column *column, enum side side)
{
    return side == OLD ? &column->old_value : &column->new_value;
}

static void add_row(struct wal_events *events, const char *member,
                    const struct wal_relation *relation, enum side side, enum part part)
{
    struct buf *out = events->consumer->events.out;
    json_begin_object(out, member);
    VEC_EACH (column, &relation->columns) {
        const struct pgoutput_value *value = value_of(column, side);
        if (value->kind == PGOUTPUT_UNCHANGED || (part == KEY_ONLY && !column->shape->is_key))
            continue;
        json_put_quoted_name(out, column->shape->name.at, column->shape->name.len);
        if (value->kind == PGOUTPUT_NULL)
            buf_add_str(out, "null");
        else
            values_add(&events->values, out, column->type, value->text, value->len);
    }
    json_end_object(out);
}

/* The text forms that the row needs beside its JSON. */
static void add_texts(struct buf *out, const struct wal_relation *relation, enum side side,
                      enum part part)
{
    bool any = false;
    VEC_EACH (column, &relation->columns) {
        const struct pgoutput_value *value = value_of(column, side);
        if (value->kind != PGOUTPUT_TEXT || (part == KEY_ONLY && !column->shape->is_key) ||
            !value_needs_text(column->type, value->text, value->len))
            continue;
        if (!any)
            json_begin_object(out, side == OLD ? "before_text" : "after_text");
        json_put_quoted_name(out, column->shape->name.at, column->shape->name.len);
        json_put_text_len(out, NULL, value->text, value->len);
        any = true;
    }
    if (any)
        json_end_object(out);
}

static void write_event(struct wal_events *events, const struct row_change *change, char op,
                        enum event_slot slot, bool with_before)
{
    const struct wal_relation *relation = change->relation;
    struct events *writer = &events->consumer->events;
    struct event event = {op, events->change, slot, &relation->shape, &change->table->announced};
    enum side side = op == 'd' ? OLD : NEW;
    if (!event_open(writer, &event))
        return;

    add_row(events, NULL, relation, side, KEY_ONLY);
    if (with_before)
        add_row(events, "before", relation, OLD, WHOLE_ROW);
    else
        json_put_raw(writer->out, "before", NULL);
    if (side == NEW)
        add_row(events, "after", relation, NEW, WHOLE_ROW);
    else
        json_put_raw(writer->out, "after", NULL);

    if (with_before)
        add_texts(writer->out, relation, OLD, WHOLE_ROW);
    if (side == NEW || change->moved_without_toast)
        add_texts(writer->out, relation, NEW, side == NEW ? WHOLE_ROW : KEY_ONLY);

    size_t unavailable = 0;
    VEC_EACH (column, &relation->columns)
        if (value_of(column, side)->kind == PGOUTPUT_UNCHANGED)
            events_add_unavailable(writer->out, column->shape->name, &unavailable);
    if (change->moved_without_toast)
        add_row(events, side == OLD ? "moved_to" : "moved_from", relation, side == OLD ? NEW : OLD,
                KEY_ONLY);
    event_close(writer, &event);
}

/* A table whose key is being replaced has the empty key, and gets a snapshot afterwards. */
static bool has_key(const struct wal_relation *relation, enum side side)
{
    VEC_EACH (column, &relation->columns)
        if (column->shape->is_key && value_of(column, side)->kind != PGOUTPUT_TEXT)
            return false;
    return true;
}

static bool key_changed(const struct wal_relation *relation)
{
    VEC_EACH (column, &relation->columns) {
        const struct pgoutput_value *old = &column->old_value;
        if (column->shape->is_key && (old->len != column->new_value.len ||
                                      memcmp(old->text, column->new_value.text, old->len) != 0))
            return true;
    }
    return false;
}

static bool lacks_toast(const struct wal_relation *relation)
{
    VEC_EACH (column, &relation->columns)
        if (column->sent && column->new_value.kind == PGOUTPUT_UNCHANGED)
            return true;
    return false;
}

static void read_new_row_again(const struct row_change *change)
{
    struct buf key = {0};
    json_begin_object(&key, NULL);
    VEC_EACH (column, &change->relation->columns) {
        if (!column->shape->is_key)
            continue;
        json_put_quoted_name(&key, column->shape->name.at, column->shape->name.len);
        if (column->type.spelling == SPELLING_JSON)
            buf_add(&key, column->new_value.text, column->new_value.len);
        else
            json_put_text_len(&key, NULL, column->new_value.text, column->new_value.len);
    }
    json_end_object(&key);
    chunks_read_again(change->table, key.data);
    buf_fini(&key);
}

static void write_update(struct wal_events *events, struct row_change *change,
                         enum pgoutput_old old)
{
    if (old == PGOUTPUT_OLD_NONE || !key_changed(change->relation)) {
        write_event(events, change, 'u', SLOT_CHANGE, old == PGOUTPUT_OLD_ROW);
        return;
    }

    change->moved_without_toast = lacks_toast(change->relation);
    if (change->moved_without_toast)
        read_new_row_again(change);
    write_event(events, change, 'd', SLOT_OLD_KEY, true);
    write_event(events, change, 'c', SLOT_CHANGE, false);
}

static bool write_change(struct wal_events *events, const struct pgoutput_message *message,
                         struct error *err)
{
    events->change++;
    struct feed_table *table = consumer_table(events->consumer, message->change.relation);
    if (!table)
        return true;
    if (events->partition)
        consumer_saw_partition(table, events->partition);

    struct wal_relation *relation = relation_of(events, table);
    if (!wal_relation_take(relation, &message->change) ||
        (message->change.old && !has_key(relation, OLD)) ||
        (message->kind != PGOUTPUT_DELETE && !has_key(relation, NEW)))
        return consumer_gap(events->consumer,
                            arena_printf(&events->consumer->arena,
                                         "the WAL has a change to %s without its primary key",
                                         table->label),
                            err);

    struct row_change change = {.table = table, .relation = relation};
    bool deletes = message->kind == PGOUTPUT_DELETE;
    if (message->kind == PGOUTPUT_UPDATE)
        write_update(events, &change, wal_relation_old(relation, &message->change));
    else
        write_event(events, &change, deletes ? 'd' : 'c', SLOT_CHANGE, deletes);
    return true;
}

static void write_truncate(struct wal_events *events, struct pgoutput_list oids)
{
    for (uint32_t oid; pgoutput_next_relation(&oids, &oid);) {
        events->change++;
        struct feed_table *table = consumer_table(events->consumer, oid);
        if (!table || !relation_of(events, table)->sent_count)
            continue;
        table->truncated = true;
        events_add_truncate(&events->consumer->events,
                            &(struct event){'t', events->change, SLOT_CHANGE,
                                            &relation_of(events, table)->shape, &table->announced});
    }
}

static bool take_relation(struct wal_events *events, const struct pgoutput_relation *described,
                          struct error *err)
{
    const struct feed_table *table = consumer_table(events->consumer, described->oid);
    bool is_partition = !table && events->described;
    if (is_partition)
        wal_relation_note_partition(events->described, described);
    events->partition = is_partition ? described->oid : InvalidOid;
    events->described = table ? relation_of(events, table) : NULL;
    return !table || wal_relation_load(events->described, events->consumer->rows, &events->values,
                                       described, err);
}

bool wal_events_write(struct wal_events *events, const struct pgoutput_message *message,
                      struct error *err)
{
    switch (message->kind) {
    case PGOUTPUT_RELATION:
        return take_relation(events, &message->relation, err);
    case PGOUTPUT_INSERT:
    case PGOUTPUT_UPDATE:
    case PGOUTPUT_DELETE:
        if (!write_change(events, message, err))
            return false;
        break;
    case PGOUTPUT_TRUNCATE:
        write_truncate(events, message->truncate.relations);
        break;
    default:
        return true;
    }
    events->described = NULL;
    events->partition = InvalidOid;

    struct output *output = &events->consumer->output;
    if (!output_is_full(output) && events->values.texts.len < MOST_UNCONVERTED_BYTES)
        return true;
    return wal_events_finish(events, err) && output_flush_if_full(output, err);
}

bool wal_events_finish(struct wal_events *events, struct error *err)
{
    struct consumer *consumer = events->consumer;
    return values_fill(&events->values, consumer->rows, &consumer->output.text, err);
}
