#include "feed/source/wal/relation.h"

#include "base/asset.h"
#include "base/json_writer.h"
#include "base/quote.h"
#include "db/blocking.h"

enum { JSON, SENT, BASE_TYPE, SPELLING, CAST };

static PGresult *describe(PGconn *conn, const struct pgoutput_relation *described,
                          struct error *err)
{
    enum { NAMES, TYPES, MODIFIERS, KEYS, ARRAYS };
    struct buf arrays[ARRAYS] = {0};
    for (size_t i = 0; i < ARRAYS; i++)
        buf_add_str(&arrays[i], "{}");
    struct pgoutput_list columns = described->columns;
    for (struct pgoutput_column column; pgoutput_next_column(&columns, &column);) {
        quote_array_append(&arrays[NAMES], column.name);
        quote_array_append(&arrays[TYPES], number_text(column.type).text);
        quote_array_append(&arrays[MODIFIERS], number_text(column.type_modifier).text);
        quote_array_append(&arrays[KEYS], column.in_identity ? "t" : "f");
    }
    bool identity_is_key = described->replica_identity == 'd';
    PGresult *rows = db_query_pinned(conn, asset_text("server/feed/sql/wal_relation.sql"),
                                     PARAMS(number_text(described->oid).text, arrays[NAMES].data,
                                            arrays[TYPES].data, arrays[MODIFIERS].data,
                                            identity_is_key ? arrays[KEYS].data : NULL),
                                     err);
    for (size_t i = 0; i < ARRAYS; i++)
        buf_fini(&arrays[i]);
    return rows;
}

static void take_shape(struct shape *shape, const struct pgoutput_relation *described,
                       const PGresult *rows)
{
    struct buf json = {0};
    json_begin_array(&json, NULL);
    for (int row = 0; row < PQntuples(rows); row++)
        json_put_raw(&json, NULL, PQgetvalue(rows, row, JSON));
    json_end_array(&json);
    shape_init(shape, described->schema, described->name, json.data);
    buf_fini(&json);
}

bool wal_relation_load(struct wal_relation *relation, PGconn *conn, struct values *values,
                       const struct pgoutput_relation *described, struct error *err)
{
    PGresult *rows = describe(conn, described, err);
    if (!rows)
        return false;
    shape_fini(&relation->shape);
    relation->columns.count = 0;
    take_shape(&relation->shape, described, rows);
    relation->sent_count = described->columns.count;
    for (int row = 0; row < PQntuples(rows); row++) {
        struct wal_column column = {
            .shape = &relation->shape.columns.items[row],
            .type = values_type(values, db_oid(rows, row, BASE_TYPE),
                                PQgetvalue(rows, row, SPELLING), db_text(rows, row, CAST)),
            .sent = db_flag(rows, row, SENT),
        };
        VEC_PUSH(&relation->columns, column);
    }
    return db_ok(rows);
}

void wal_relation_note_partition(struct wal_relation *relation,
                                 const struct pgoutput_relation *partition)
{
    size_t kept = 0;
    VEC_EACH (oid, &relation->keyed_partitions)
        if (*oid != partition->oid)
            relation->keyed_partitions.items[kept++] = *oid;
    relation->keyed_partitions.count = kept;
    if (partition->replica_identity != 'f')
        VEC_PUSH(&relation->keyed_partitions, partition->oid);
}

enum pgoutput_old wal_relation_old(const struct wal_relation *relation,
                                   const struct pgoutput_change *change)
{
    return change->old && relation->keyed_partitions.count ? PGOUTPUT_OLD_IDENTITY : change->old;
}

bool wal_relation_take(struct wal_relation *relation, const struct pgoutput_change *change)
{
    static const struct pgoutput_value absent = {.kind = PGOUTPUT_UNCHANGED};
    struct pgoutput_list old_values = change->old_values;
    struct pgoutput_list new_values = change->new_values;
    if (!relation->sent_count || (old_values.count && old_values.count != relation->sent_count) ||
        (new_values.count && new_values.count != relation->sent_count))
        return false;
    bool identity_only = wal_relation_old(relation, change) == PGOUTPUT_OLD_IDENTITY;
    /* An identity has no NULLs: those stand for the columns outside it. */
    VEC_EACH (column, &relation->columns) {
        if (!column->sent || !pgoutput_next_value(&old_values, &column->old_value) ||
            (identity_only && column->old_value.kind == PGOUTPUT_NULL))
            column->old_value = absent;
        if (!column->sent || !pgoutput_next_value(&new_values, &column->new_value))
            column->new_value = absent;
        else if (column->new_value.kind == PGOUTPUT_UNCHANGED)
            column->new_value = column->old_value;
    }
    return true;
}

void wal_relation_fini(struct wal_relation *relation)
{
    shape_fini(&relation->shape);
    VEC_FINI(&relation->columns);
    VEC_FINI(&relation->keyed_partitions);
}
