#include "cdc/wal/keys.h"

#include "base/wire.h"
#include "cdc/wal/rows.h"
#include "db/replication.h"

enum { MAX_KEY_BYTES = MAX_BACKLOG_BYTES / 2 };

/* What protocol version 2 adds, and where their fields are. */
enum { PIECE_START = 'S', PIECE_STOP = 'E', PIECES_COMMIT = 'c', PIECES_ABORT = 'A' };
enum { XID_AT = 1, AFTER_XID = 5, END_LSN_AT = 14 };

/* What one transaction has done to one table. */
struct wal_write {
    uint32_t xid;
    Oid table;
    size_t rows;
    bool whole;
    struct key_list keys[CHANGE_EVERYTHING]; /* by kind */
};

static void drop_keys(struct wal_keys *keys, struct wal_write *write)
{
    for (size_t kind = 0; kind < COUNT_OF(write->keys); kind++) {
        keys->key_bytes -= write->keys[kind].text.len;
        buf_fini(&write->keys[kind].text);
        write->keys[kind].count = 0;
    }
    write->whole = true;
}

void wal_keys_reset(struct wal_keys *keys)
{
    VEC_EACH (write, &keys->writes) {
        drop_keys(keys, *write);
        free(*write);
    }
    VEC_FINI(&keys->writes);
    wal_relations_clear(&keys->relations);
    buf_fini(&keys->unwrapped);
    *keys = (struct wal_keys){.backlog = keys->backlog};
}

static struct wal_write *write_to(struct wal_keys *keys, Oid table)
{
    for (size_t i = keys->writes.count; i-- > 0;)
        if (keys->writes.items[i]->table == table && keys->writes.items[i]->xid == keys->xid)
            return keys->writes.items[i];
    struct wal_write *write = mem_alloc(sizeof *write);
    *write = (struct wal_write){.xid = keys->xid, .table = table};
    VEC_PUSH(&keys->writes, write);
    return write;
}

static void report(struct wal_keys *keys, const struct wal_write *write)
{
    uint64_t transaction = xid_widen(write->xid, keys->recent_transaction);
    if (write->whole)
        backlog_add(keys->backlog, FROM_WAL, write->table, CHANGE_EVERYTHING, transaction, NULL);
    for (size_t kind = 0; kind < COUNT_OF(write->keys); kind++)
        if (write->keys[kind].count)
            backlog_add(keys->backlog, FROM_WAL, write->table, (enum change_kind)kind, transaction,
                        &write->keys[kind]);
}

static void end_transaction(struct wal_keys *keys, uint32_t xid, bool committed)
{
    size_t kept = 0;
    VEC_EACH (write, &keys->writes) {
        if ((*write)->xid != xid) {
            keys->writes.items[kept++] = *write;
            continue;
        }
        if (committed)
            report(keys, *write);
        drop_keys(keys, *write);
        free(*write);
    }
    keys->writes.count = kept;
}

/* After a rollback to a savepoint, some of the keys name rows that did not change. */
static void abort_pieces(struct wal_keys *keys, uint32_t xid, uint32_t subtransaction)
{
    if (subtransaction == xid)
        end_transaction(keys, xid, false);
    VEC_EACH (write, &keys->writes)
        if ((*write)->xid == xid)
            drop_keys(keys, *write);
}

static const struct covered *find_published(const struct coverage *coverage, Oid relation)
{
    const struct covered *covered = coverage_first(coverage, relation);
    return covered && covered->cover == COVER_WAL ? covered : NULL;
}

static void read_row(struct wal_keys *keys, const struct coverage *coverage, enum change_kind kind,
                     const struct pgoutput_message *message)
{
    const struct covered *covered = find_published(coverage, message->change.relation);
    if (!covered)
        return;
    struct wal_write *write = write_to(keys, covered->table->oid);
    if (write->whole)
        return;
    struct key_list *list = &write->keys[kind];
    size_t before = list->text.len;
    bool known = wal_row_add_keys(list, keys->relations, covered->table, message);
    keys->key_bytes += list->text.len - before;
    if (!known || ++write->rows > MAX_LISTED_ROWS || keys->key_bytes > MAX_KEY_BYTES)
        drop_keys(keys, write);
    if (write->rows > MAX_LISTED_ROWS)
        report(keys, write); /* now, so that its commit is noticed before the stream gets there */
}

static void read_truncate(struct wal_keys *keys, const struct coverage *coverage,
                          struct pgoutput_list relations)
{
    for (uint32_t oid; pgoutput_next_relation(&relations, &oid);)
        if (find_published(coverage, oid))
            drop_keys(keys, write_to(keys, oid));
}

static void read_message(struct wal_keys *keys, const struct coverage *coverage,
                         const struct pgoutput_message *message, uint64_t *position)
{
    switch (message->kind) {
    case PGOUTPUT_BEGIN:
        keys->xid = message->begin.xid;
        break;
    case PGOUTPUT_RELATION:
        wal_relations_describe(&keys->relations, &message->relation);
        break;
    case PGOUTPUT_INSERT:
        read_row(keys, coverage, CHANGE_INSERT, message);
        break;
    case PGOUTPUT_UPDATE:
        read_row(keys, coverage, CHANGE_UPDATE, message);
        break;
    case PGOUTPUT_DELETE:
        read_row(keys, coverage, CHANGE_DELETE, message);
        break;
    case PGOUTPUT_TRUNCATE:
        read_truncate(keys, coverage, message->truncate.relations);
        break;
    case PGOUTPUT_COMMIT:
        end_transaction(keys, keys->xid, true);
        *position = message->commit.end_lsn;
        break;
    default:
        break;
    }
}

/* False for any other message, and for one that is cut short. */
static bool read_piece_mark(struct wal_keys *keys, const char *data, size_t len, uint64_t *position)
{
    if (len > AFTER_XID && data[0] == PIECE_START) {
        keys->xid = wire_u32(data + XID_AT);
        keys->in_piece = true;
    } else if (len > 0 && data[0] == PIECE_STOP) {
        keys->in_piece = false;
    } else if (len >= END_LSN_AT + sizeof(uint64_t) && data[0] == PIECES_COMMIT) {
        end_transaction(keys, wire_u32(data + XID_AT), true);
        *position = wire_u64(data + END_LSN_AT);
    } else if (len >= AFTER_XID + sizeof(uint32_t) && data[0] == PIECES_ABORT) {
        abort_pieces(keys, wire_u32(data + XID_AT), wire_u32(data + AFTER_XID));
    } else {
        return false;
    }
    return true;
}

bool wal_keys_read(struct wal_keys *keys, const struct coverage *coverage, const char *data,
                   size_t len, uint64_t *position, struct error *err)
{
    if (read_piece_mark(keys, data, len, position))
        return true;
    /* Within a piece, a message is version 1's with a subtransaction's id after the first byte. */
    if (keys->in_piece && len >= AFTER_XID && data[0] != PGOUTPUT_ORIGIN) {
        buf_truncate(&keys->unwrapped, 0);
        buf_add_char(&keys->unwrapped, data[0]);
        buf_add(&keys->unwrapped, data + AFTER_XID, len - AFTER_XID);
        data = keys->unwrapped.data;
        len = keys->unwrapped.len;
    }
    struct pgoutput_message message;
    if (!pgoutput_decode(&message, data, len, err))
        return false;
    read_message(keys, coverage, &message, position);
    return true;
}

bool wal_keys_in_bulk(const struct wal_keys *keys)
{
    VEC_EACH (write, &keys->writes)
        if ((*write)->rows > MAX_LISTED_ROWS)
            return true;
    return false;
}
