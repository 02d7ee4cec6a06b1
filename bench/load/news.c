#include "news.h"

#include "base/hash.h"
#include "talk.h"

static struct entry entry_of(struct json_span row)
{
    return (struct entry){
        .row = hash_bytes(row.at, row.len),
        .stamp = json_span_size(json_span_member(row, "stamp")),
    };
}

static void add_keyed_rows(struct news *news, struct json_span list)
{
    struct json_cursor items = json_span_enter(list);
    for (struct json_span item; json_cursor_next_item(&items, &item);) {
        struct json_span key = json_span_member(item, "key");
        struct entry entry = entry_of(json_span_member(item, "row"));
        entry.key = hash_bytes(key.at, key.len);
        if (news->kind == NEWS_PATCH) {
            entry.index = json_span_size(json_span_member(item, "index"));
            VEC_PUSH(&news->dropped, entry.key);
        }
        VEC_PUSH(&news->entries, entry);
    }
}

static void read_patch(struct news *news, struct json_span message)
{
    news->kind = NEWS_PATCH;
    struct json_cursor members = json_span_enter(message);
    for (struct json_span name, value; json_cursor_next_member(&members, &name, &value);) {
        if (json_span_is(name, "put"))
            add_keyed_rows(news, value);
        if (!json_span_is(name, "remove"))
            continue;
        struct json_cursor keys = json_span_enter(value);
        for (struct json_span key; json_cursor_next_item(&keys, &key);)
            VEC_PUSH(&news->dropped, hash_bytes(key.at, key.len));
    }
}

static bool read_live(struct news *news, struct json_span message)
{
    struct json_span type = json_span_member(message, "type");
    if (json_span_is(type, "patch"))
        read_patch(news, message);
    if (json_span_is(type, "rows")) {
        news->kind = NEWS_ROWS;
        add_keyed_rows(news, json_span_member(message, "rows"));
    }
    return !json_span_is(type, "error");
}

static bool read_supabase(struct news *news, struct json_span message)
{
    struct json_span event = json_span_member(message, "event");
    struct json_span payload = json_span_member(message, "payload");
    if (json_span_is(event, "postgres_changes")) {
        news->kind = NEWS_EVENT;
        struct json_span record = json_span_member(json_span_member(payload, "data"), "record");
        VEC_PUSH(&news->entries, entry_of(record));
        return true;
    }
    if (json_span_is(event, "system"))
        news->kind = NEWS_JOINED;
    return !json_span_is(event, "phx_error") &&
           !json_span_is(json_span_member(payload, "status"), "error");
}

/* The query calls its one list `rows`. */
static bool read_graphql(struct news *news, struct json_span message)
{
    struct json_span type = json_span_member(message, "type");
    if (!json_span_is(type, "data"))
        return json_span_is(type, "connection_ack") || json_span_is(type, "ka");
    struct json_span data = json_span_member(json_span_member(message, "payload"), "data");
    struct json_span list = json_span_member(data, "rows");
    struct json_cursor rows = json_span_enter(list);
    for (struct json_span row; json_cursor_next_item(&rows, &row);)
        VEC_PUSH(&news->entries, entry_of(row));
    news->kind = NEWS_ROWS;
    return list.len > 0 && *list.at == '[';
}

const struct news *news_read(struct news_reader *reader, struct json_span message)
{
    static bool (*const readers[])(struct news *, struct json_span) = {
        [PROTOCOL_LIVE] = read_live,
        [PROTOCOL_SUPABASE] = read_supabase,
        [PROTOCOL_GRAPHQL] = read_graphql,
    };
    for (struct news *news = reader->recent; news < reader->recent + COUNT_OF(reader->recent);
         news++)
        if (news->text.len == message.len &&
            memcmp(buf_str(&news->text), message.at, message.len) == 0)
            return news;

    struct news *news = &reader->recent[reader->next++ % COUNT_OF(reader->recent)];
    news->kind = NEWS_NONE;
    news->dropped.count = news->entries.count = 0;
    buf_truncate(&news->text, 0);
    buf_add(&news->text, message.at, message.len);
    if (!readers[reader->protocol](news, message))
        talk_die("the server sent: %.500s", news->text.data);
    return news;
}
