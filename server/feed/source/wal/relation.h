/* A table as the WAL last described it, with room for one change's values. */
#pragma once

#include "cdc/wal/pgoutput.h"
#include "feed/events.h"
#include "feed/source/wal/values.h"

struct wal_column {
    const struct shape_column *shape;
    struct value_type type;
    bool sent; /* false for a generated column that is not published */
    /* PGOUTPUT_UNCHANGED stands for any value that the change does not carry. */
    struct pgoutput_value old_value, new_value;
};

struct wal_relation {
    struct shape shape;
    VEC(struct wal_column) columns;
    size_t sent_count;
    VEC(Oid) keyed_partitions; /* those whose old rows have only their identity */
};

/* Replaces the columns that `relation` had. */
MUST_CHECK bool wal_relation_load(struct wal_relation *relation, PGconn *conn,
                                  struct values *values, const struct pgoutput_relation *described,
                                  struct error *err);

/* Takes note of one of its partitions. */
void wal_relation_note_partition(struct wal_relation *relation,
                                 const struct pgoutput_relation *partition);

/*
 * What the change carries of the old row. pgoutput labels that by the table's replica identity, but
 * it was logged by the partition's, and does not say which partition that is.
 */
enum pgoutput_old wal_relation_old(const struct wal_relation *relation,
                                   const struct pgoutput_change *change);

/* Fails unless the change has the relation's columns. */
MUST_CHECK bool wal_relation_take(struct wal_relation *relation,
                                  const struct pgoutput_change *change);

void wal_relation_fini(struct wal_relation *relation);
