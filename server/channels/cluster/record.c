#include "channels/cluster/record.h"

#include "base/wire.h"

/* Writing */

/* A size of 0 stands for NULL. */
static void add_bytes(struct buf *out, const char *bytes, size_t len)
{
    wire_add_u64(out, bytes ? len + 1 : 0);
    if (bytes) {
        buf_add(out, bytes, len);
        buf_add_char(out, '\0');
    }
}

static void add_text(struct buf *out, const char *text)
{
    add_bytes(out, text, text ? strlen(text) : 0);
}

static void add_broadcast(struct buf *out, const struct broadcast *broadcast)
{
    wire_add_u64(out, broadcast->kind);
    add_text(out, broadcast->event);
    add_text(out, broadcast->sub);
    add_text(out, broadcast->id);
    add_bytes(out, broadcast->body.at, broadcast->body.len);
}

void record_add(struct buf *out, const struct record *record)
{
    size_t start = out->len;
    wire_add_u64(out, 0);
    wire_add_u64(out, record->type);
    add_text(out, record->room);
    if (record->type == RECORD_BROADCAST) {
        add_broadcast(out, &record->broadcast);
    } else {
        wire_add_u64(out, record->number);
        add_bytes(out, record->entries.at, record->entries.len);
    }
    wire_set_u64(out->data + start, out->len - start - sizeof(uint64_t));
}

void record_add_entry(struct buf *entries, const struct presence_entry *entry)
{
    wire_add_u64(entries, entry->id.number);
    wire_add_u64(entries, entry->version);
    add_text(entries, entry->key);
    add_text(entries, entry->sub);
    add_text(entries, entry->state);
}

/* Reading */

/* After a failure, every field is empty. */
struct reader {
    struct json_span rest;
    bool failed;
};

static const char *take(struct reader *reader, uint64_t len)
{
    reader->failed |= len > reader->rest.len;
    if (reader->failed)
        return NULL;
    const char *taken = reader->rest.at;
    reader->rest = (struct json_span){taken + len, reader->rest.len - len};
    return taken;
}

static uint64_t take_number(struct reader *reader)
{
    const char *at = take(reader, sizeof(uint64_t));
    return at ? wire_u64(at) : 0;
}

static struct json_span take_bytes(struct reader *reader)
{
    uint64_t size = take_number(reader);
    const char *at = size ? take(reader, size) : NULL;
    reader->failed |= at && at[size - 1] != '\0';
    return at && !reader->failed ? (struct json_span){at, size - 1} : (struct json_span){0};
}

static void take_broadcast(struct reader *reader, struct broadcast *broadcast)
{
    uint64_t kind = take_number(reader);
    broadcast->event = take_bytes(reader).at;
    broadcast->sub = take_bytes(reader).at;
    broadcast->id = take_bytes(reader).at;
    broadcast->body = take_bytes(reader);

    reader->failed |= kind >= BODY_KIND_COUNT || !broadcast->event;
    broadcast->kind = reader->failed ? BODY_BYTES : (enum body_kind)kind;
}

static bool parse_fields(struct record *record, struct reader *reader)
{
    uint64_t type = take_number(reader);
    if (type < RECORD_WANT || type >= RECORD_TYPE_END)
        return false;
    *record = (struct record){.type = (enum record_type)type, .room = take_bytes(reader).at};
    if (type == RECORD_BROADCAST) {
        take_broadcast(reader, &record->broadcast);
    } else {
        record->number = take_number(reader);
        record->entries = take_bytes(reader);
    }

    bool needs_room = type != RECORD_SYNCED && type != RECORD_GAP && type != RECORD_GOODBYE;
    return !reader->failed && (record->room || !needs_room);
}

enum record_outcome record_take(struct record *record, struct json_span *input)
{
    struct reader outer = {.rest = *input};
    uint64_t len = take_number(&outer);
    const char *fields = take(&outer, len);
    if (outer.failed)
        return RECORD_INCOMPLETE;

    *input = outer.rest;
    return parse_fields(record, &(struct reader){.rest = {fields, len}}) ? RECORD_PARSED
                                                                         : RECORD_MALFORMED;
}

bool record_take_entry(struct presence_entry *entry, struct json_span *entries)
{
    struct reader reader = {.rest = *entries};
    entry->id.number = take_number(&reader);
    entry->version = take_number(&reader);
    entry->key = take_bytes(&reader).at;
    entry->sub = take_bytes(&reader).at;
    entry->state = take_bytes(&reader).at;

    *entries = reader.rest;
    return !reader.failed && entry->key && entry->state;
}
