#include "api/supabase/change.h"

#include "api/message.h"
#include "base/json_span.h"
#include "base/quote.h"
#include "query/lookup.h"

#include <time.h>

static void add_timestamp(struct buf *out, double now)
{
    time_t seconds = (time_t)now;
    struct tm utc;
    char text[sizeof "2000-01-01T00:00:00"];
    (void)strftime(text, sizeof text, "%FT%T", gmtime_r(&seconds, &utc));
    buf_printf(out, "\"%s.%03dZ\"", text, (int)((now - (double)seconds) * 1000));
}

static void add_columns(struct buf *out, const struct column_list *columns)
{
    buf_add_char(out, '[');
    for (size_t i = 0; i < columns->count; i++) {
        buf_add_str(out, i ? ",{\"name\":" : "{\"name\":");
        quote_json_str(out, columns->items[i]->name);
        message_add_text(out, "type", columns->items[i]->type_name);
        buf_add_char(out, '}');
    }
    buf_add_char(out, ']');
}

/* The row's members come in the order of the event's columns. */
static void add_key_members(struct buf *out, const struct row_event *event)
{
    struct json_cursor row = json_span_enter((struct json_span){event->row, strlen(event->row)});
    struct json_span name;
    struct json_span value;
    const char *separator = "";
    buf_add_char(out, '{');
    for (size_t i = 0; i < event->columns->count && json_cursor_next_member(&row, &name, &value);
         i++) {
        if (!column_list_has(&event->table->key, event->columns->items[i]))
            continue;
        buf_printf(out, "%s%.*s:%.*s", separator, (int)name.len, name.at, (int)value.len, value.at);
        separator = ",";
    }
    buf_add_char(out, '}');
}

void change_encode(struct buf *out, long binding_id, const struct row_event *event, double now)
{
    static const char *const types[] = {
        [CHANGE_INSERT] = "INSERT", [CHANGE_UPDATE] = "UPDATE", [CHANGE_DELETE] = "DELETE"};
    buf_add_str(out, "{\"ids\":[");
    buf_add_uint(out, (uint64_t)binding_id);
    buf_add_str(out, "],\"data\":{\"errors\":null");
    message_add_text(out, "schema", event->table->schema);
    message_add_text(out, "table", event->table->name);
    message_add_text(out, "type", types[event->kind]);
    buf_add_str(out, ",\"commit_timestamp\":");
    add_timestamp(out, now);
    buf_add_str(out, ",\"columns\":");
    add_columns(out, event->columns);
    if (event->row) {
        buf_add_str(out, ",\"record\":");
        buf_add_str(out, event->row);
    }
    if (event->kind != CHANGE_INSERT) {
        buf_add_str(out, ",\"old_record\":");
        if (event->old_row)
            buf_add_str(out, event->old_row);
        else if (event->row)
            add_key_members(out, event);
    }
    buf_add_str(out, "}}");
}
