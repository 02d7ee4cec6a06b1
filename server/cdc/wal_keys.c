#include "cdc/wal_keys.h"

#include "base/hash.h"
#include "base/quote.h"
#include "cdc/replication.h"

enum { MAX_RUN_BYTES = 64 << 10, MAX_KEY_COLUMNS = 32 };

/* As the stream last described it, which may be before or after the catalog did. */
struct wal_relation {
    Oid oid;
    uint64_t transaction; /* the one that `rows` counts in */
    size_t rows;
    UT_hash_handle hh;
    size_t column_count;
    char identity[]; /* each column's name if it is in the replica identity, and a NUL */
};

/* The key's columns in one tuple. */
struct key_values {
    struct pgoutput_value parts[MAX_KEY_COLUMNS];
    size_t count;
};

void wal_keys_reset(struct wal_keys *keys)
{
    HASH_FREE_ALL(keys->relations);
    buf_fini(&keys->run.text);
    *keys = (struct wal_keys){.backlog = keys->backlog};
}

static struct wal_relation *find_relation(const struct wal_keys *keys, Oid oid)
{
    struct wal_relation *relation;
    HASH_FIND(hh, keys->relations, &oid, sizeof oid, relation);
    return relation;
}

static void describe(struct wal_keys *keys, const struct pgoutput_relation *description)
{
    struct buf names = {0};
    struct pgoutput_list columns = description->columns;
    for (struct pgoutput_column column; pgoutput_next_column(&columns, &column);) {
        buf_add_str(&names, column.in_identity ? column.name : "");
        buf_add_char(&names, '\0');
    }
    struct wal_relation *relation = mem_alloc(sizeof *relation + names.len), *old;
    relation->oid = description->oid;
    relation->column_count = description->columns.count;
    memcpy(relation->identity, buf_str(&names), names.len);
    buf_fini(&names);
    HASH_REPLACE(hh, keys->relations, oid, sizeof relation->oid, relation, old);
    free(old);
}

/* Leaves PGOUTPUT_NULL for a part that the tuple or the replica identity lacks. */
static void pick_key(struct key_values *key, const struct table *table,
                     const struct wal_relation *relation, struct pgoutput_list values)
{
    key->count = table->key.count < MAX_KEY_COLUMNS ? table->key.count : MAX_KEY_COLUMNS;
    for (size_t part = 0; part < key->count; part++)
        key->parts[part].kind = PGOUTPUT_NULL;
    const char *name = relation->identity;
    struct pgoutput_value value;
    for (size_t i = 0; i < relation->column_count && pgoutput_next_value(&values, &value); i++) {
        for (size_t part = 0; *name && part < key->count; part++)
            if (strcmp(name, table->key.items[part]->name) == 0)
                key->parts[part] = value;
        name += strlen(name) + 1;
    }
}

static bool add_key(struct key_list *list, const struct key_values *key)
{
    for (size_t part = 0; part < key->count; part++)
        if (key->parts[part].kind != PGOUTPUT_TEXT ||
            memchr(key->parts[part].text, '\0', key->parts[part].len))
            return false;
    if (key->count == 1) {
        buf_add(&list->text, key->parts[0].text, key->parts[0].len);
    } else {
        for (size_t part = 0; part < key->count; part++) {
            buf_add_char(&list->text, part ? ',' : '[');
            quote_json(&list->text, key->parts[part].text, key->parts[part].len);
        }
        buf_add_char(&list->text, ']');
    }
    key_list_end_key(list);
    return true;
}

/* A part that is TOASTed and untouched is left out of the new row, and sent with the old. */
static bool key_changed(const struct key_values *old, struct key_values *new)
{
    bool changed = false;
    for (size_t part = 0; part < new->count; part++) {
        const struct pgoutput_value *before = &old->parts[part];
        struct pgoutput_value *after = &new->parts[part];
        if (after->kind == PGOUTPUT_UNCHANGED)
            *after = *before;
        changed |= after->kind != PGOUTPUT_TEXT || after->len != before->len ||
                   memcmp(after->text, before->text, after->len) != 0;
    }
    return changed;
}

/* An update that carries no old row has left the replica identity, and so the key, as it was. */
static bool add_keys(struct wal_keys *keys, const struct table *table,
                     const struct pgoutput_change *change)
{
    struct key_values old, new;
    pick_key(&new, table, keys->run_relation, change->new_values);
    if (keys->run_kind != CHANGE_DELETE && change->old == PGOUTPUT_OLD_NONE)
        return add_key(&keys->run, &new);
    pick_key(&old, table, keys->run_relation, change->old_values);
    if (!add_key(&keys->run, &old))
        return false;
    return keys->run_kind == CHANGE_DELETE || !key_changed(&old, &new) || add_key(&keys->run, &new);
}

static void end_run(struct wal_keys *keys)
{
    if (keys->run.count)
        backlog_add(keys->backlog, FROM_WAL, keys->run_relation->oid, keys->run_kind,
                    keys->transaction, &keys->run);
    key_list_clear(&keys->run);
    keys->run_relation = NULL;
}

static const struct source *published_source(const struct coverage *coverage, Oid relation)
{
    const struct source *source = coverage_first(coverage, relation);
    return source && source->cover == COVER_WAL ? source : NULL;
}

static void report_everything(struct wal_keys *keys, Oid table)
{
    backlog_add(keys->backlog, FROM_WAL, table, CHANGE_EVERYTHING, keys->transaction, NULL);
}

static void read_change(struct wal_keys *keys, const struct coverage *coverage,
                        enum change_kind kind, const struct pgoutput_change *change)
{
    const struct source *source = published_source(coverage, change->relation);
    if (!source)
        return;
    struct wal_relation *relation = find_relation(keys, change->relation);
    if (!relation || !source->keyed) {
        report_everything(keys, change->relation);
        return;
    }
    if (relation->transaction != keys->transaction)
        relation->rows = 0;
    relation->transaction = keys->transaction;
    if (relation->rows > MAX_LISTED_ROWS)
        return;
    if (relation != keys->run_relation || kind != keys->run_kind ||
        keys->run.text.len > MAX_RUN_BYTES)
        end_run(keys);
    keys->run_relation = relation;
    keys->run_kind = kind;
    if (++relation->rows > MAX_LISTED_ROWS || !add_keys(keys, source->table, change)) {
        relation->rows = MAX_LISTED_ROWS + 1;
        report_everything(keys, change->relation);
    }
}

static void read_truncate(struct wal_keys *keys, const struct coverage *coverage,
                          struct pgoutput_list relations)
{
    for (uint32_t oid; pgoutput_next_relation(&relations, &oid);)
        if (published_source(coverage, oid))
            report_everything(keys, oid);
}

void wal_keys_read(struct wal_keys *keys, const struct coverage *coverage,
                   const struct pgoutput_message *message)
{
    switch (message->kind) {
    case PGOUTPUT_BEGIN:
        keys->transaction = xid_widen(message->begin.xid, keys->recent_transaction);
        break;
    case PGOUTPUT_RELATION:
        end_run(keys);
        describe(keys, &message->relation);
        break;
    case PGOUTPUT_INSERT:
        read_change(keys, coverage, CHANGE_INSERT, &message->change);
        break;
    case PGOUTPUT_UPDATE:
        read_change(keys, coverage, CHANGE_UPDATE, &message->change);
        break;
    case PGOUTPUT_DELETE:
        read_change(keys, coverage, CHANGE_DELETE, &message->change);
        break;
    case PGOUTPUT_TRUNCATE:
        read_truncate(keys, coverage, message->truncate.relations);
        break;
    case PGOUTPUT_COMMIT:
        end_run(keys);
        break;
    default:
        break;
    }
}
