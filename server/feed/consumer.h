/*
 * A durable consumer: its row in rowcast.consumers, its tables, and the output that it fills.
 *
 * Output is made durable before the position is stored, and the position is stored before the
 * source may let go of anything. So a file is never behind its stored position, only ahead, and
 * then the file is believed.
 */
#pragma once

#include "base/settings.h"
#include "db/blocking.h"
#include "feed/events.h"
#include "feed/output.h"

/* As a table's `snapshot_after`: the snapshot has not begun, and begins with a truncation. */
#define SNAPSHOT_AFTER_TRUNCATION "[]"

struct feed_table {
    Oid oid;
    const char *label; /* qualified, and quoted where it must be */
    uint64_t announced;
    bool truncated;           /* since the last store */
    VEC(Oid) partitions_seen; /* that gave rows in this run */
    size_t partitions_stored; /* how many of those the database has been told of */

    bool snapshot_due;
    struct buf snapshot_after; /* the last key of the latest chunk; empty before the first */
    struct buf read_again;     /* JSON keys, between commas, for the next chunk: see chunks.c */
    bool snapshot_moved;       /* since the last store */
};

struct consumer {
    const char *name;
    bool skip_partition_drops;
    PGconn *db;     /* may be pooled */
    PGconn *rows;   /* for what goes into events, unconverted (encoding.h); often `db` itself */
    PGconn *direct; /* holds the name, for as long as it lives */
    struct number_text holder;

    enum source_letter source;
    const char *slot; /* NULL for the journal */
    struct position stored, last_chunk;
    uint64_t stored_passed;
    uint64_t last_run_us; /* when an earlier run last stored, by the database's clock */

    const struct table_patterns *asked; /* what --tables says; borrowed */
    VEC(struct feed_table) tables;      /* sorted by oid */
    struct buf table_oids;              /* as an SQL array */

    struct output output;
    struct events events;
    struct arena arena;
};

MUST_CHECK bool consumer_connect(struct consumer *consumer, const struct settings *settings,
                                 struct error *err);

/* Takes the name for the life of `direct`, unless another process has it. */
MUST_CHECK bool consumer_try_lock(struct consumer *consumer, bool *locked, struct error *err);

/* Loads the row, or makes one for `source_if_new`. A new consumer has no `stored` position. */
MUST_CHECK bool consumer_load(struct consumer *consumer, enum source_letter source_if_new,
                              struct error *err);

/* Takes over the snapshot progress of a chunk that reached the file but was not stored. */
MUST_CHECK bool consumer_adopt_chunk(struct consumer *consumer, const struct position *position,
                                     struct json_span progress, struct error *err);

/* False while it holds something that only a replay from the stored position would bring back. */
bool consumer_can_store(const struct consumer *consumer);

/* Syncs the output, then stores what was delivered, and that the source is read up to `passed`. */
MUST_CHECK bool consumer_store(struct consumer *consumer, uint64_t passed, struct error *err);

/* Notes that rows came from a partition, which may be gone before a check sees it. */
void consumer_saw_partition(struct feed_table *table, Oid partition);

/* NULL for another table. */
struct feed_table *consumer_table(const struct consumer *consumer, Oid oid);

void consumer_fini(struct consumer *consumer);

/* Fills `err` with a gap in the whole feed, which only a new start mends. Returns false. */
bool consumer_gap(const struct consumer *consumer, const char *reason, struct error *err);
