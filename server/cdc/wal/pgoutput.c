#include "cdc/wal/pgoutput.h"

#include "base/wire.h"
#include "db/replication.h"

#include <string.h>

/*
 * After the first bad read it stays `broken` and yields zeros, so callers check once, at the end.
 */
struct cursor {
    const char *at;
    size_t left;
    bool broken;
};

static const char *take_bytes(struct cursor *cursor, size_t len)
{
    if (cursor->broken || len > cursor->left) {
        cursor->broken = true;
        return NULL;
    }
    const char *bytes = cursor->at;
    cursor->at += len;
    cursor->left -= len;
    return bytes;
}

static inline uint64_t take_number(struct cursor *cursor, size_t size)
{
    const char *bytes = take_bytes(cursor, size);
    return bytes ? wire_number(bytes, size) : 0;
}

static char take_char(struct cursor *cursor)
{
    return (char)take_number(cursor, 1);
}

static uint32_t take_u32(struct cursor *cursor)
{
    return (uint32_t)take_number(cursor, 4);
}

static uint64_t take_u64(struct cursor *cursor)
{
    return take_number(cursor, 8);
}

static int64_t take_time_us(struct cursor *cursor)
{
    return (int64_t)(take_u64(cursor) + POSTGRES_EPOCH_S * UINT64_C(1000000));
}

static const char *take_string(struct cursor *cursor)
{
    return take_bytes(cursor, strnlen(cursor->at, cursor->left) + 1);
}

static inline struct pgoutput_value take_value(struct cursor *cursor)
{
    struct pgoutput_value value = {.kind = (enum pgoutput_value_kind)take_number(cursor, 1)};
    if (value.kind == PGOUTPUT_TEXT) {
        value.len = take_u32(cursor);
        value.text = take_bytes(cursor, value.len);
    } else if (value.kind != PGOUTPUT_NULL && value.kind != PGOUTPUT_UNCHANGED) {
        cursor->broken = true;
    }
    return value;
}

static struct pgoutput_column take_column(struct cursor *cursor)
{
    struct pgoutput_column column;
    column.in_identity = take_number(cursor, 1) & 1;
    column.name = take_string(cursor);
    column.type = take_u32(cursor);
    column.type_modifier = (int32_t)take_u32(cursor);
    return column;
}

static struct pgoutput_list take_values(struct cursor *cursor)
{
    uint32_t count = (uint32_t)take_number(cursor, 2);
    struct pgoutput_list values = {cursor->at, count};
    for (uint32_t i = 0; i < count && !cursor->broken; i++)
        take_value(cursor);
    return values;
}

static void take_begin(struct cursor *cursor, struct pgoutput_begin *begin)
{
    begin->commit_lsn = take_u64(cursor);
    begin->commit_time_us = take_time_us(cursor);
    begin->xid = take_u32(cursor);
}

static void take_commit(struct cursor *cursor, struct pgoutput_commit *commit)
{
    take_char(cursor); /* flags, unused by the protocol */
    commit->commit_lsn = take_u64(cursor);
    commit->end_lsn = take_u64(cursor);
    commit->commit_time_us = take_time_us(cursor);
}

static void take_origin(struct cursor *cursor, struct pgoutput_origin *origin)
{
    origin->commit_lsn = take_u64(cursor);
    origin->name = take_string(cursor);
}

static void take_relation(struct cursor *cursor, struct pgoutput_relation *relation)
{
    relation->oid = take_u32(cursor);
    relation->schema = take_string(cursor);
    relation->name = take_string(cursor);
    relation->replica_identity = take_char(cursor);
    relation->columns.count = (uint32_t)take_number(cursor, 2);
    relation->columns.next = cursor->at;
    for (uint32_t i = 0; i < relation->columns.count && !cursor->broken; i++)
        take_column(cursor);
}

static void take_type(struct cursor *cursor, struct pgoutput_type *type)
{
    type->oid = take_u32(cursor);
    type->schema = take_string(cursor);
    type->name = take_string(cursor);
}

static void take_change(struct cursor *cursor, enum pgoutput_kind kind,
                        struct pgoutput_change *change)
{
    *change = (struct pgoutput_change){.relation = take_u32(cursor)};
    char part = take_char(cursor);
    if (kind != PGOUTPUT_INSERT && (part == PGOUTPUT_OLD_IDENTITY || part == PGOUTPUT_OLD_ROW)) {
        change->old = (enum pgoutput_old)part;
        change->old_values = take_values(cursor);
        if (kind == PGOUTPUT_DELETE)
            return;
        part = take_char(cursor);
    }
    if (kind == PGOUTPUT_DELETE || part != 'N')
        cursor->broken = true;
    change->new_values = take_values(cursor);
}

static void take_truncate(struct cursor *cursor, struct pgoutput_truncate *truncate)
{
    uint32_t count = take_u32(cursor);
    take_char(cursor); /* CASCADE and RESTART IDENTITY; the list already holds the cascade */
    truncate->relations = (struct pgoutput_list){take_bytes(cursor, (size_t)count * 4), count};
}

static void take_logical(struct cursor *cursor, struct pgoutput_logical *logical)
{
    take_char(cursor); /* whether it is transactional */
    logical->lsn = take_u64(cursor);
    logical->prefix = take_string(cursor);
    logical->len = take_u32(cursor);
    logical->content = take_bytes(cursor, logical->len);
}

bool pgoutput_decode(struct pgoutput_message *message, const char *data, size_t len,
                     struct error *err)
{
    struct cursor cursor = {data, len, false};
    message->kind = (enum pgoutput_kind)take_number(&cursor, 1);
    switch (message->kind) {
    case PGOUTPUT_BEGIN:
        take_begin(&cursor, &message->begin);
        break;
    case PGOUTPUT_COMMIT:
        take_commit(&cursor, &message->commit);
        break;
    case PGOUTPUT_ORIGIN:
        take_origin(&cursor, &message->origin);
        break;
    case PGOUTPUT_RELATION:
        take_relation(&cursor, &message->relation);
        break;
    case PGOUTPUT_TYPE:
        take_type(&cursor, &message->type);
        break;
    case PGOUTPUT_INSERT:
    case PGOUTPUT_UPDATE:
    case PGOUTPUT_DELETE:
        take_change(&cursor, message->kind, &message->change);
        break;
    case PGOUTPUT_TRUNCATE:
        take_truncate(&cursor, &message->truncate);
        break;
    case PGOUTPUT_LOGICAL:
        take_logical(&cursor, &message->logical);
        break;
    default:
        cursor.broken = true;
    }

    if (cursor.broken || cursor.left)
        return error_set(err, ERR_FAILED, NULL,
                         "a pgoutput message of kind 0x%02x and %zu bytes cannot be decoded",
                         (unsigned)message->kind, len);
    return true;
}

/* The list was checked when it was decoded, so the cursor needs no real bound. */
static struct cursor list_cursor(const struct pgoutput_list *list)
{
    return (struct cursor){list->next, INT32_MAX, false};
}

static bool list_advance(struct pgoutput_list *list, const struct cursor *cursor)
{
    *list = (struct pgoutput_list){cursor->at, list->count - 1};
    return true;
}

bool pgoutput_next_value(struct pgoutput_list *values, struct pgoutput_value *value)
{
    if (!values->count)
        return false;
    struct cursor cursor = list_cursor(values);
    *value = take_value(&cursor);
    return list_advance(values, &cursor);
}

bool pgoutput_next_column(struct pgoutput_list *columns, struct pgoutput_column *column)
{
    if (!columns->count)
        return false;
    struct cursor cursor = list_cursor(columns);
    *column = take_column(&cursor);
    return list_advance(columns, &cursor);
}

bool pgoutput_next_relation(struct pgoutput_list *relations, uint32_t *oid)
{
    if (!relations->count)
        return false;
    struct cursor cursor = list_cursor(relations);
    *oid = take_u32(&cursor);
    return list_advance(relations, &cursor);
}
