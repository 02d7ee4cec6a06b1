#include "cdc/provision/inventory.h"

#include "base/asset.h"

static struct installed read_installed(struct arena *arena, const PGresult *rows, int row)
{
    return (struct installed){
        .oid = db_oid(rows, row, 0),
        .sql_name = arena_strdup(arena, PQgetvalue(rows, row, 1)),
        .owned = db_flag(rows, row, 2),
        .replicated = db_flag(rows, row, 3),
        .publishable = db_flag(rows, row, 4),
        .published = db_flag(rows, row, 5),
        .publication_stamp = arena_strdup(arena, PQgetvalue(rows, row, 6)),
        .trigger_names = arena_strdup(arena, PQgetvalue(rows, row, 7)),
        .triggers = arena_strdup(arena, PQgetvalue(rows, row, 8)),
        .trigger_stamp = arena_strdup(arena, PQgetvalue(rows, row, 9)),
        .function_schema = arena_strdup(arena, PQgetvalue(rows, row, 10)),
    };
}

bool inventory_load(struct inventory *inventory, PGconn *conn, const char *relations,
                    bool and_others, struct error *err)
{
    inventory_fini(inventory);
    PGresult *rows =
        db_query_pinned(conn, asset_text("server/cdc/sql/functions.sql"), NO_PARAMS, err);
    if (!rows)
        return false;
    inventory->intact_functions = arena_strdup(&inventory->arena, PQgetvalue(rows, 0, 0));
    PQclear(rows);

    const char *params[] = {relations, and_others ? "t" : "f", inventory->intact_functions};
    rows = db_query_pinned(conn, asset_text("server/cdc/sql/inventory.sql"), 3, params, err);
    if (!rows)
        return false;
    for (int row = 0; row < PQntuples(rows); row++)
        VEC_PUSH(&inventory->relations, read_installed(&inventory->arena, rows, row));
    PQclear(rows);
    return true;
}

void inventory_fini(struct inventory *inventory)
{
    VEC_FINI(&inventory->relations);
    arena_fini(&inventory->arena);
}
