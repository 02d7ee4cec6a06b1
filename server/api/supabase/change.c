#include "api/supabase/change.h"

#include "base/json_span.h"
#include "base/json_writer.h"
#include "query/lookup.h"

#include <stdio.h>
#include <time.h>

static void put_timestamp(struct buf *out, double now)
{
    time_t seconds = (time_t)now;
    struct tm utc;
    char text[sizeof "2000-01-01T00:00:00.000Z"];
    size_t len = strftime(text, sizeof text, "%FT%T", gmtime_r(&seconds, &utc));
    snprintf(text + len, sizeof text - len, ".%03dZ", (int)((now - (double)seconds) * 1000));
    json_put_text(out, "commit_timestamp", text);
}

static void put_columns(struct buf *out, const struct column_list *columns)
{
    json_begin_array(out, "columns");
    for (size_t i = 0; i < columns->count; i++) {
        json_begin_object(out, NULL);
        json_put_text(out, "name", columns->items[i]->name);
        json_put_text(out, "type", columns->items[i]->type_name);
        json_end_object(out);
    }
    json_end_array(out);
}

/* The row's members come in the order of the event's columns. */
static void put_old_key(struct buf *out, const struct row_event *event)
{
    struct json_cursor row = json_span_enter(json_span_of(event->row));
    struct json_span name, value;
    json_begin_object(out, "old_record");
    for (size_t i = 0; i < event->columns->count && json_cursor_next_member(&row, &name, &value);
         i++) {
        const struct column *column = event->columns->items[i];
        if (column_list_has(&event->table->key, column))
            json_put_raw_len(out, column->name, value.at, value.len);
    }
    json_end_object(out);
}

static void put_data(struct buf *out, const struct row_event *event, double now)
{
    static const char *const types[] = {
        [CHANGE_INSERT] = "INSERT", [CHANGE_UPDATE] = "UPDATE", [CHANGE_DELETE] = "DELETE"};
    json_begin_object(out, "data");
    json_put_raw(out, "errors", NULL);
    json_put_text(out, "schema", event->table->schema);
    json_put_text(out, "table", event->table->name);
    json_put_text(out, "type", types[event->kind]);
    put_timestamp(out, now);
    put_columns(out, event->columns);

    if (event->row)
        json_put_raw(out, "record", event->row);
    if (event->kind != CHANGE_INSERT && event->old_row)
        json_put_raw(out, "old_record", event->old_row);
    else if (event->kind != CHANGE_INSERT && event->row)
        put_old_key(out, event);
    json_end_object(out);
}

bool change_encode(struct buf *out, const struct bindings *bindings, const struct binding *binding,
                   long first_id, const struct row_event *event, double now)
{
    bool is_wanted = false;
    json_begin_object(out, NULL);
    json_begin_array(out, "ids");
    for (; binding; binding = binding->next_alike) {
        if (binding->kinds >> event->kind & 1) {
            json_put_int(out, NULL, first_id + (binding - bindings->items));
            is_wanted = true;
        }
    }
    json_end_array(out);

    if (is_wanted)
        put_data(out, event, now);
    json_end_object(out);
    return is_wanted;
}
