#include "feed/tables.h"

#include "base/asset.h"
#include "base/quote.h"

#include <stdio.h>

enum { RELATION, LABEL, NAMED, PROBLEM, REMEDY };

void table_list_init(struct table_list *list, const struct table_patterns *patterns)
{
    *list = (struct table_list){0};
    buf_add_str(&list->schemas, "{}");
    buf_add_str(&list->names, "{}");
    buf_add_str(&list->options, "{}");
    for (size_t i = 0; i < patterns->count; i++) {
        const struct table_pattern *pattern = &patterns->items[i];
        quote_array_append(&list->schemas, pattern->schema);
        quote_array_append(&list->names, pattern->name);
        quote_array_append(&list->options, pattern->option ? pattern->option : "full");
    }
}

void table_list_fini(struct table_list *list)
{
    buf_fini(&list->schemas);
    buf_fini(&list->names);
    buf_fini(&list->options);
}

static PGresult *resolve(PGconn *db, const struct table_patterns *patterns, struct error *err)
{
    struct table_list list;
    table_list_init(&list, patterns);
    PGresult *tables =
        db_query_pinned(db,
                        "SELECT relation, label, named, problem, remedy"
                        " FROM rowcast.feed_resolve($1, $2, $3) ORDER BY relation",
                        PARAMS(list.schemas.data, list.names.data, list.options.data), err);
    table_list_fini(&list);
    return tables;
}

static bool add_table(struct consumer *consumer, const PGresult *tables, int row, struct error *err)
{
    const char *label = PQgetvalue(tables, row, LABEL);
    const char *problem = db_text(tables, row, PROBLEM);
    if (problem && db_flag(tables, row, NAMED))
        return error_set(err, ERR_FAILED, PQgetvalue(tables, row, REMEDY),
                         "%s %s, so it cannot be in a feed", label, problem);
    if (problem) {
        log_warning("leaving out %s, which %s", label, problem);
        return true;
    }
    VEC_PUSH(&consumer->tables, (struct feed_table){
                                    .oid = db_oid(tables, row, RELATION),
                                    .label = arena_strdup(&consumer->arena, label),
                                });
    quote_array_append(&consumer->table_oids, PQgetvalue(tables, row, RELATION));
    return true;
}

bool tables_resolve(struct consumer *consumer, const struct table_patterns *patterns,
                    struct error *err)
{
    PGresult *tables = resolve(consumer->db, patterns, err);
    bool ok = tables != NULL;
    consumer->asked = patterns;
    buf_add_str(&consumer->table_oids, "{}");
    for (int row = 0; ok && row < PQntuples(tables); row++)
        ok = add_table(consumer, tables, row, err);
    PQclear(tables);
    return ok && (consumer->tables.count ||
                  error_set(err, ERR_FAILED, "name tables that have a primary key",
                            "--tables matches no table"));
}

static bool list_again(struct consumer *consumer, const struct tables_plan *plan, struct buf *oids,
                       struct error *err)
{
    buf_add_str(oids, plan->snapshot_all ? consumer->table_oids.data : "{}");
    PGresult *tables = resolve(consumer->db, plan->again, err);
    bool ok = tables != NULL;
    for (int row = 0; ok && row < PQntuples(tables); row++) {
        if (consumer_table(consumer, db_oid(tables, row, RELATION)))
            quote_array_append(oids, PQgetvalue(tables, row, RELATION));
        else if (db_flag(tables, row, NAMED))
            ok = error_set(err, ERR_BAD_SETTING, "name one of the feed's tables",
                           "--snapshot names %s, which is not in --tables",
                           PQgetvalue(tables, row, LABEL));
    }
    PQclear(tables);
    return ok;
}

static bool store_tables(struct consumer *consumer, const struct tables_plan *plan,
                         const char *again, struct error *err)
{
    enum { OID, SNAPSHOT_DUE, SNAPSHOT_AFTER };
    struct buf labels = {0};
    buf_add_str(&labels, "{}");
    VEC_EACH (table, &consumer->tables)
        quote_array_append(&labels, table->label);
    struct table_list asked;
    table_list_init(&asked, consumer->asked);

    PGresult *stored =
        db_query_pinned(consumer->db, asset_text("server/feed/sql/tables_register.sql"),
                        PARAMS(consumer->name, consumer->table_oids.data, labels.data,
                               consumer->slot, plan->snapshot_new ? "t" : "f", again,
                               plan->skip_gap ? "t" : "f", asked.schemas.data, asked.names.data),
                        err);
    table_list_fini(&asked);
    buf_fini(&labels);

    for (int row = 0; row < PQntuples(stored); row++) {
        struct feed_table *table = consumer_table(consumer, db_oid(stored, row, OID));
        table->snapshot_due = db_flag(stored, row, SNAPSHOT_DUE);
        encoding_read_bytea(&table->snapshot_after, PQgetvalue(stored, row, SNAPSHOT_AFTER));
    }
    return db_ok(stored);
}

bool tables_register(struct consumer *consumer, const struct tables_plan *plan, struct error *err)
{
    struct buf again = {0};
    bool ok =
        list_again(consumer, plan, &again, err) && store_tables(consumer, plan, again.data, err);
    buf_fini(&again);
    return ok;
}

static bool is_followed(const struct consumer *consumer, const char *label)
{
    VEC_EACH (table, &consumer->tables)
        if (strcmp(table->label, label) == 0)
            return true;
    return false;
}

static bool refuse_table(const struct consumer *consumer, const char *label, bool broken,
                         struct error *err)
{
    char hint[sizeof err->hint];
    bool may_be_retention = !broken && !consumer->skip_partition_drops;
    (void)snprintf(
        hint, sizeof hint,
        "%sempty its copies and pass --snapshot %s, or pass --skip-gap to go on without "
        "those changes",
        may_be_retention ? "if old partitions expire, run with --skip-partition-drops; else " : "",
        label);
    if (!is_followed(consumer, label))
        return error_set(
            err, ERR_FEED_GAP,
            "pass --skip-gap to go on without it; if it comes back, it gets a snapshot",
            "feed %s has a gap: %s was dropped, renamed or moved, or has lost its primary key",
            consumer->name, label);

    const char *capture = consumer->slot ? "was taken out of its publication"
                                         : "had its journal triggers disabled or removed";
    if (broken)
        return error_set(err, ERR_FEED_GAP, hint,
                         "feed %s has a gap: %s was dropped or replaced, or %s", consumer->name,
                         label, capture);
    return error_set(err, ERR_FEED_GAP, hint,
                     "feed %s has a gap: a partition of %s was attached, detached, dropped, "
                     "truncated or rewritten, which no event reports",
                     consumer->name, label);
}

static bool judge(const struct consumer *consumer, const PGresult *found, Oid *doubted,
                  struct error *err)
{
    enum { OID, NAME, BROKEN, FORGIVEN };
    const char *label = PQgetvalue(found, 0, NAME);
    bool broken = db_flag(found, 0, BROKEN);
    bool unexplained = db_oid(found, 0, OID) == *doubted;
    *doubted = db_oid(found, 0, OID);
    if (broken || !db_flag(found, 0, FORGIVEN))
        return (!broken && !unexplained) || refuse_table(consumer, label, broken, err);
    log_info("a partition of %s has gone or has a new file; its rows get no events", label);
    return true;
}

static bool snapshot_rewritten(struct consumer *consumer, struct error *err)
{
    enum { OID, SNAPSHOT_AFTER };
    PGresult *rewritten =
        db_query_pinned(consumer->db, asset_text("server/feed/sql/tables_rewritten.sql"),
                        PARAMS(consumer->name, SNAPSHOT_AFTER_TRUNCATION), err);
    for (int row = 0; row < PQntuples(rewritten); row++) {
        struct feed_table *table = consumer_table(consumer, db_oid(rewritten, row, OID));
        if (!table)
            continue;
        log_info("the rows of %s were rewritten without events, so it gets a snapshot again",
                 table->label);
        table->snapshot_due = true;
        buf_truncate(&table->read_again, 0);
        buf_truncate(&table->snapshot_after, 0);
        buf_add_str(&table->snapshot_after, PQgetvalue(rewritten, row, SNAPSHOT_AFTER));
    }
    return db_ok(rewritten);
}

bool tables_check(struct consumer *consumer, Oid *doubted, struct error *err)
{
    if (!snapshot_rewritten(consumer, err))
        return false;

    Oid may_lose = consumer->skip_partition_drops ? *doubted : InvalidOid;
    PGresult *found =
        db_query_pinned(consumer->db, asset_text("server/feed/sql/tables_check.sql"),
                        PARAMS(consumer->name, consumer->slot, number_text(may_lose).text), err);
    if (!PQntuples(found))
        *doubted = InvalidOid;
    bool ok = !PQntuples(found) || judge(consumer, found, doubted, err);
    return db_ok(found) && ok;
}
