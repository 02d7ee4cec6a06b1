#include "feed/consumer.h"

#include "base/asset.h"
#include "base/hash.h"
#include "base/quote.h"
#include "feed/encoding.h"
#include "feed/record.h"

#include <assert.h>
#include <ctype.h>
#include <inttypes.h>

bool consumer_connect(struct consumer *consumer, const struct settings *settings, struct error *err)
{
    static const char name[] = "rowcast feed";
    if (!(consumer->db = db_connect(settings->database_url, name, DB_LINK_PLAIN, err)) ||
        !(consumer->direct = db_connect(settings->database_direct_url, name, DB_LINK_PLAIN, err)))
        return false;
    encoding_init(&consumer->output.encoding, consumer->direct);

    /* The names that users give are UTF-8, so `db` must go on converting where that changes them.
     */
    bool converts = !encoding_is(consumer->db, "UTF8") && !encoding_is(consumer->db, "SQL_ASCII");
    consumer->rows =
        converts ? db_connect(settings->database_url, name, DB_LINK_PLAIN, err) : consumer->db;
    return consumer->rows && encoding_stop_converting(consumer->rows, err);
}

bool consumer_try_lock(struct consumer *consumer, bool *locked, struct error *err)
{
    PGresult *result =
        db_query_pinned(consumer->direct, asset_text("server/feed/sql/consumer_lock.sql"),
                        PARAMS(consumer->name), err);
    *locked = result && db_flag(result, 0, 0);
    return db_ok(result);
}

/* Slots are shared by the cluster's databases, and take few characters. */
static const char *new_slot_name(struct consumer *consumer)
{
    char *name = arena_printf(&consumer->arena, "rowcast_feed_%.40s_%08" PRIx32, consumer->name,
                              (uint32_t)random_u64());
    for (char *c = name; *c; c++)
        *c = isalnum((unsigned char)*c) ? (char)tolower(*c) : '_';
    return name;
}

static bool take_position(struct position *position, const char *text, struct error *err)
{
    return !text || position_parse(position, text, strlen(text), err);
}

bool consumer_load(struct consumer *consumer, enum source_letter source_if_new, struct error *err)
{
    enum { SOURCE, SLOT, POSITION, PASSED, LAST_CHUNK, NAME, MONEY, STORED_AT };
    bool wal = source_if_new == SOURCE_WAL;
    consumer->holder = number_text((int64_t)random_u64());
    PGresult *row =
        db_query_pinned(consumer->db, asset_text("server/feed/sql/consumer_load.sql"),
                        PARAMS(consumer->name, wal ? "wal" : "journal",
                               wal ? new_slot_name(consumer) : NULL, consumer->holder.text),
                        err);
    if (!row)
        return false;

    encoding_read_bytea(&consumer->events.feed, PQgetvalue(row, 0, NAME));
    encoding_read_bytea(&consumer->events.money, PQgetvalue(row, 0, MONEY));
    if (db_text(row, 0, SLOT))
        consumer->slot = arena_strdup(&consumer->arena, PQgetvalue(row, 0, SLOT));
    consumer->stored_passed = (uint64_t)db_number(row, 0, PASSED);
    consumer->last_run_us = (uint64_t)db_number(row, 0, STORED_AT);
    bool ok = take_position(&consumer->stored, db_text(row, 0, POSITION), err) &&
              take_position(&consumer->last_chunk, db_text(row, 0, LAST_CHUNK), err);
    /* Last: one with a source and no position is new, and is removed if its start fails. */
    if (ok)
        consumer->source = (enum source_letter)PQgetvalue(row, 0, SOURCE)[0];
    PQclear(row);
    return ok;
}

bool consumer_adopt_chunk(struct consumer *consumer, const struct position *position,
                          struct json_span progress, struct error *err)
{
    char *json = mem_strndup(progress.at, progress.len);
    consumer->last_chunk = *position;
    bool ok =
        db_ok(db_query_pinned(consumer->db, asset_text("server/feed/sql/adopt_chunk.sql"),
                              PARAMS(consumer->name, position_text(position).text, json), err));
    free(json);
    return ok;
}

bool consumer_can_store(const struct consumer *consumer)
{
    VEC_EACH (table, &consumer->tables)
        if (table->read_again.len)
            return false;
    return true;
}

void consumer_saw_partition(struct feed_table *table, Oid partition)
{
    for (size_t i = table->partitions_seen.count; i-- > 0;)
        if (table->partitions_seen.items[i] == partition)
            return;
    VEC_PUSH(&table->partitions_seen, partition);
}

static bool store_partitions_seen(struct consumer *consumer, struct feed_table *table,
                                  struct error *err)
{
    if (table->partitions_stored == table->partitions_seen.count)
        return true;

    struct buf oids = {0};
    buf_add_str(&oids, "{}");
    while (table->partitions_stored < table->partitions_seen.count)
        quote_array_append(
            &oids, number_text(table->partitions_seen.items[table->partitions_stored++]).text);
    bool ok = db_ok(
        db_query_pinned(consumer->db, asset_text("server/feed/sql/table_partitions_seen.sql"),
                        PARAMS(consumer->name, number_text(table->oid).text, oids.data), err));
    buf_fini(&oids);
    return ok;
}

static bool store_table(struct consumer *consumer, struct feed_table *table, struct error *err)
{
    if (!table->truncated && !table->snapshot_moved)
        return true;

    struct buf after = {0};
    encoding_add_bytea(&after, buf_str(&table->snapshot_after), table->snapshot_after.len);
    bool ok = db_ok(db_query_pinned(consumer->db, asset_text("server/feed/sql/table_store.sql"),
                                    PARAMS(consumer->name, number_text(table->oid).text,
                                           table->snapshot_due ? "t" : "f", after.data,
                                           table->truncated ? "t" : "f"),
                                    err));
    buf_fini(&after);
    table->truncated = table->snapshot_moved = false;
    return ok;
}

static bool store_row(struct consumer *consumer, uint64_t passed, struct error *err)
{
    const struct position *chunk = &consumer->last_chunk;
    PGresult *result = db_query_pinned(
        consumer->db,
        "UPDATE rowcast.consumers SET position = $3, passed = $4, last_chunk = $5,"
        " stored_at = now() WHERE name = $1 AND holder = $2 RETURNING true",
        PARAMS(consumer->name, consumer->holder.text,
               position_text(&consumer->events.delivered).text, number_text((int64_t)passed).text,
               chunk->source ? position_text(chunk).text : NULL),
        err);
    bool held = PQntuples(result) == 1;
    return db_ok(result) &&
           (held || error_set(err, ERR_UNAVAILABLE, NULL, "another process has taken over feed %s",
                              consumer->name));
}

bool consumer_store(struct consumer *consumer, uint64_t passed, struct error *err)
{
    assert(consumer_can_store(consumer));
    if (!output_sync(&consumer->output, err) || !db_transaction_begin(consumer->db, err))
        return false;
    bool ok = store_row(consumer, passed, err);
    VEC_EACH (table, &consumer->tables)
        ok = ok && store_table(consumer, table, err) && store_partitions_seen(consumer, table, err);
    if (!db_transaction_end(consumer->db, ok, err))
        return false;
    consumer->stored = consumer->events.delivered;
    consumer->stored_passed = passed;
    return true;
}

static int compare_with_table(const void *oid, const void *table)
{
    Oid a = *(const Oid *)oid;
    Oid b = ((const struct feed_table *)table)->oid;
    return (a > b) - (a < b);
}

struct feed_table *consumer_table(const struct consumer *consumer, Oid oid)
{
    return bsearch(&oid, consumer->tables.items, consumer->tables.count,
                   sizeof *consumer->tables.items, compare_with_table);
}

void consumer_fini(struct consumer *consumer)
{
    output_close(&consumer->output);
    events_fini(&consumer->events);
    VEC_EACH (table, &consumer->tables) {
        buf_fini(&table->snapshot_after);
        buf_fini(&table->read_again);
        VEC_FINI(&table->partitions_seen);
    }
    VEC_FINI(&consumer->tables);
    buf_fini(&consumer->table_oids);
    arena_fini(&consumer->arena);
    if (consumer->rows != consumer->db)
        PQfinish(consumer->rows);
    PQfinish(consumer->db);
    PQfinish(consumer->direct);
}

bool consumer_gap(const struct consumer *consumer, const char *reason, struct error *err)
{
    return error_set(err, ERR_FEED_GAP,
                     "to start again with a snapshot, remove the consumer with --drop and give it "
                     "a new file",
                     "feed %s has a gap: %s", consumer->name, reason);
}
