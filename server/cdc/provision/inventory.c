#include "cdc/provision/inventory.h"

#include "base/asset.h"

static struct fitting read_fitting(struct arena *arena, const PGresult *rows, int row)
{
    return (struct fitting){
        .oid = (Oid)strtoul(PQgetvalue(rows, row, 0), NULL, 10),
        .sql_name = arena_strdup(arena, PQgetvalue(rows, row, 1)),
        .owned = *PQgetvalue(rows, row, 2) == 't',
        .replicated = *PQgetvalue(rows, row, 3) == 't',
        .publishable = *PQgetvalue(rows, row, 4) == 't',
        .published = *PQgetvalue(rows, row, 5) == 't',
        .publication_stamp = arena_strdup(arena, PQgetvalue(rows, row, 6)),
        .trigger_names = arena_strdup(arena, PQgetvalue(rows, row, 7)),
        .triggers = arena_strdup(arena, PQgetvalue(rows, row, 8)),
        .trigger_stamp = arena_strdup(arena, PQgetvalue(rows, row, 9)),
    };
}

bool inventory_load(struct inventory *inventory, PGconn *conn, const char *relations,
                    bool and_others, struct error *err)
{
    inventory_fini(inventory);
    PGresult *rows = db_query(conn, asset_text("server/cdc/sql/functions.sql"), 0, NULL, err);
    if (!rows)
        return false;
    inventory->intact_functions = arena_strdup(&inventory->arena, PQgetvalue(rows, 0, 0));
    PQclear(rows);

    const char *params[] = {relations, and_others ? "t" : "f", inventory->intact_functions};
    rows = db_query(conn, asset_text("server/cdc/sql/inventory.sql"), 3, params, err);
    if (!rows)
        return false;
    for (int row = 0; row < PQntuples(rows); row++)
        VEC_PUSH(&inventory->fittings, read_fitting(&inventory->arena, rows, row));
    PQclear(rows);
    return true;
}

void inventory_fini(struct inventory *inventory)
{
    VEC_FINI(&inventory->fittings);
    arena_fini(&inventory->arena);
}
