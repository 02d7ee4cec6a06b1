#include "cdc/provision/installer.h"

#include "base/asset.h"
#include "base/quote.h"
#include "db/migrate.h"

#include <stdio.h>

void installer_fini(struct installer *installer)
{
    inventory_fini(&installer->inventory);
    VEC_FINI(&installer->plan.reservations);
    buf_fini(&installer->plan.functions);
    VEC_FINI(&installer->failures);
}

static struct buf empty_array(void)
{
    struct buf array = {0};
    buf_add_str(&array, "{}");
    return array;
}

static void add_oid(struct buf *array, Oid oid)
{
    quote_array_append(array, number_text(oid).text);
}

struct buf installer_relations(const struct installer *installer)
{
    struct buf relations = empty_array();
    VEC_EACH (covered, &installer->plan.coverage->entries)
        add_oid(&relations, covered->relation->oid);
    return relations;
}

bool installer_inspect(struct installer *installer, struct error *err)
{
    struct buf relations = installer_relations(installer);
    bool loaded = inventory_load(&installer->inventory, installer->conn, relations.data, true, err);
    buf_fini(&relations);
    VEC_EACH (installed, &installer->inventory.relations)
        repair_plan_assess(&installer->plan, installed);
    return loaded;
}

static PGresult *exchange_reservations(struct installer *installer, int instance_id,
                                       struct error *err)
{
    struct buf listed = empty_array(), triggered = empty_array(), published = empty_array();
    VEC_EACH (installed, &installer->inventory.relations) {
        enum cover wanted = repair_plan_wanted_cover(&installer->plan, installed);
        if (wanted != COVER_NONE)
            add_oid(wanted == COVER_WAL ? &published : &triggered, installed->oid);
        if (wanted == COVER_TRIGGERS && repair_plan_lists(&installer->plan, installed->oid))
            add_oid(&listed, installed->oid);
    }
    PGresult *rows = db_query_pinned(
        installer->conn, asset_text("server/cdc/sql/reserve.sql"),
        PARAMS(number_text(instance_id).text, listed.data, triggered.data, published.data), err);
    buf_fini(&listed);
    buf_fini(&triggered);
    buf_fini(&published);
    return rows;
}

bool installer_reserve(struct installer *installer, int instance_id, struct error *err)
{
    PGresult *rows = exchange_reservations(installer, instance_id, err);
    if (!rows)
        return false;
    for (int row = 0; row < PQntuples(rows); row++)
        VEC_PUSH(&installer->plan.reservations,
                 (struct reservation){.relation = db_oid(rows, row, 0),
                                      .listed = db_flag(rows, row, 1),
                                      .triggered = db_flag(rows, row, 2),
                                      .published = db_flag(rows, row, 3)});
    PQclear(rows);
    return true;
}

/* The commit need not wait for the disk with a table locked: after a crash it is done again. */
static bool begin(struct installer *installer, struct error *err)
{
    char sql[512];
    snprintf(
        sql, sizeof sql,
        "SET LOCAL synchronous_commit = off; SET LOCAL jit = off; SET LOCAL lock_timeout = %ld",
        installer->lock_timeout_ms);
    return migrate_begin(installer->conn, err) && db_run(installer->conn, sql, err);
}

bool installer_run(struct installer *installer, const char *sql, struct error *err)
{
    return db_transaction_end(installer->conn,
                              begin(installer, err) && db_run(installer->conn, sql, err), err);
}

bool installer_drop_functions(struct installer *installer, struct error *err)
{
    PGconn *conn = installer->conn;
    const char *sql = asset_text("server/cdc/sql/drop_functions.sql");
    PGresult *unused = begin(installer, err) ? db_query(conn, sql, NO_PARAMS, err) : NULL;
    bool dropped =
        db_transaction_end(conn, unused && db_run(conn, PQgetvalue(unused, 0, 1), err), err);
    if (dropped)
        installer->functions_dropped += (size_t)db_number(unused, 0, 0);
    PQclear(unused);
    return dropped;
}

/* Another instance may have made the repair while this one waited its turn, so look again. */
static bool repair_afresh(struct installer *installer, repair_fn *repair, Oid relation,
                          struct error *err)
{
    struct repair_plan *plan = &installer->plan;
    struct buf relations = empty_array(), sql = {0};
    struct inventory now = {0};
    add_oid(&relations, relation);
    bool repaired = inventory_load(&now, installer->conn, relations.data, false, err);

    plan->triggers_dropped = 0;
    if (repaired && now.relations.count) {
        buf_truncate(&plan->functions, 0);
        buf_add_str(&plan->functions, now.intact_functions);
        repair(&sql, plan, &now.relations.items[0]);
        repaired = db_run(installer->conn, buf_str(&sql), err);
    }

    inventory_fini(&now);
    buf_fini(&relations);
    buf_fini(&sql);
    return repaired;
}

static bool needs(struct installer *installer, repair_fn *repair, const struct installed *installed)
{
    struct buf sql = {0};
    repair(&sql, &installer->plan, installed);
    bool needed = sql.len > 0;
    buf_fini(&sql);
    return needed;
}

static bool repair_one(struct installer *installer, repair_fn *repair,
                       const struct installed *installed, struct error *err)
{
    if (!installed->owned)
        return error_set(
            err, ERR_PERMISSION_DENIED,
            "connect as its owner, or have a DBA apply the SQL that `rowcast doctor --sql` prints",
            "the database role does not own %s", installed->sql_name);
    bool repaired = begin(installer, err) && repair_afresh(installer, repair, installed->oid, err);
    return db_transaction_end(installer->conn, repaired, err);
}

bool installer_repair(struct installer *installer, repair_fn *repair, struct error *err)
{
    VEC_EACH (installed, &installer->inventory.relations) {
        if (!needs(installer, repair, installed))
            continue;
        if (repair_one(installer, repair, installed, err))
            installer->triggers_dropped += installer->plan.triggers_dropped;
        else if (err->code == ERR_UNAVAILABLE)
            return false;
        else
            VEC_PUSH(&installer->failures,
                     (struct failed_repair){installed->oid, installed->owned, *err});
    }
    return true;
}
