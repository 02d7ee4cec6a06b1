#include "feed/events.h"

#include "base/hash.h"

#include <assert.h>

void shape_init(struct shape *shape, const char *schema, const char *table,
                const char *columns_json)
{
    *shape = (struct shape){.columns_json = mem_strdup(columns_json)};
    json_begin_object(&shape->source, NULL);
    json_put_text(&shape->source, "schema", schema);
    json_put_text(&shape->source, "table", table);
    shape->digest = hash_more(hash_str(columns_json), shape->source.data, shape->source.len);

    struct json_cursor cursor = json_span_enter(json_span_of(shape->columns_json));
    for (struct json_span entry; json_cursor_next_item(&cursor, &entry);) {
        struct shape_column column = {
            .name = json_span_member(entry, "name"),
            .is_key = json_span_equals(json_span_member(entry, "key"), json_span_of("true")),
            .is_virtual = json_span_is(json_span_member(entry, "generated"), "virtual"),
        };
        shape->key_count += column.is_key;
        shape->has_virtual |= column.is_virtual;
        VEC_PUSH(&shape->columns, column);
    }
}

void shape_fini(struct shape *shape)
{
    buf_fini(&shape->source);
    free(shape->columns_json);
    VEC_FINI(&shape->columns);
    *shape = (struct shape){0};
}

const struct shape_column *shape_find(const struct shape *shape, struct json_span name)
{
    VEC_EACH (column, &shape->columns)
        if (json_span_equals(column->name, name))
            return column;
    return NULL;
}

void events_begin(struct events *events, const struct group *group)
{
    events->group = *group;
    events->open = false;
    buf_truncate(&events->group_text, 0);
}

/* Most transactions are about other tables, so this waits for the first event. */
static void spell_group(struct events *events)
{
    struct buf *text = &events->group_text;
    if (events->group.transaction_id)
        json_put_uint(text, "txId", events->group.transaction_id);
    else
        json_put_raw(text, "txId", NULL);
    json_put_uint(text, "lsn", events->group.lsn);
    json_put_uint(text, "ts_ms", events->group.time_ms);
    json_end_object(text);

    /* The string stays open for each event's index. */
    json_put_raw(text, "position", "\"");
    position_add_prefix(text, &events->group.position);
}

static void add_ending(struct events *events, uint64_t index)
{
    if (!events->group_text.len)
        spell_group(events);
    json_put_raw_len(events->out, NULL, events->group_text.data, events->group_text.len);
    position_add_index(events->out, index);
    buf_add_str(events->out, "\"}\n");
}

static uint64_t index_of(const struct event *event)
{
    return event->change * SLOTS_PER_CHANGE + event->slot;
}

static int compare_with_delivered(const struct events *events, uint64_t index)
{
    struct position position = events->group.position;
    position.index = index;
    return position_compare(&position, &events->delivered);
}

/* `op` is JSON. */
static void open_line(struct events *events, const char *op)
{
    struct buf *out = events->out;
    assert(!out->len || out->data[out->len - 1] == '\n');
    json_begin_object(out, NULL);
    json_put_raw(out, "op", op);
}

static void announce(struct events *events, const struct event *event)
{
    struct event schema = *event;
    schema.slot = SLOT_SCHEMA;
    int order = compare_with_delivered(events, index_of(&schema));
    if (order >= 0)
        *event->announced = event->shape->digest;
    if (order <= 0)
        return;

    open_line(events, "\"schema\"");
    json_put_raw(events->out, "columns", event->shape->columns_json);
    if (events->money.len)
        json_put_raw(events->out, "money", events->money.data);
    event_close(events, &schema);
}

bool event_open(struct events *events, const struct event *event)
{
    /* A consumer that stopped after a transaction's last change still needs its commit. */
    events->open = compare_with_delivered(events, INDEX_CHUNK_END - 1) > 0;
    if (compare_with_delivered(events, index_of(event)) <= 0)
        return false;
    if (*event->announced != event->shape->digest)
        announce(events, event);

    open_line(events, (char[]){'"', event->op, '"', '\0'});
    json_put_name(events->out, "key");
    return true;
}

void event_close(struct events *events, const struct event *event)
{
    json_put_raw_len(events->out, "source", event->shape->source.data, event->shape->source.len);
    add_ending(events, index_of(event));
}

void events_add_truncate(struct events *events, const struct event *event)
{
    if (!event_open(events, event))
        return;
    json_put_raw(events->out, NULL, NULL);
    json_put_raw(events->out, "before", NULL);
    json_put_raw(events->out, "after", NULL);
    event_close(events, event);
}

void events_commit(struct events *events, uint64_t index, const char *progress)
{
    if (!events->open)
        return;
    struct buf *out = events->out;
    assert(index >= INDEX_CHUNK_END);

    open_line(events, "\"commit\"");
    json_put_text(out, "feed", events->feed.data);
    if (events->has_history) {
        json_put_raw(out, "previous", "\"");
        position_add(out, &events->delivered);
        buf_add_char(out, '"');
    }
    if (progress)
        json_put_raw(out, "snapshot", progress);
    json_begin_object(out, "source");
    add_ending(events, index);
    events->delivered = events->group.position;
    events->delivered.index = index;
    events->has_history = true;
    events->open = false;
}

void events_fini(struct events *events)
{
    buf_fini(&events->feed);
    buf_fini(&events->money);
    buf_fini(&events->group_text);
}

void events_add_json(struct buf *out, const char *json, size_t len)
{
    buf_add(out, json, len);
    for (char *at = out->data + out->len - len; *(at += strcspn(at, "\r\n"));)
        *at = ' ';
}

void events_add_unavailable(struct buf *out, struct json_span name, size_t *count)
{
    assert(!*count || out->data[out->len - 1] == ']');
    if ((*count)++)
        buf_truncate(out, out->len - 1);
    else
        json_begin_array(out, "unavailable");
    json_put_raw_len(out, NULL, name.at, name.len);
    json_end_array(out);
}
