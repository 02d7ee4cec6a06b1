/* Gives each column its type's own operators and aggregates. */
#include "schema/loader.h"

/* `all` are sorted by type. */
static void attach(struct column *column, const struct overload *all, size_t count)
{
    for (size_t i = 0; i < count && all[i].type <= column->type; i++)
        if (all[i].type == column->type && column->overload_count++ == 0)
            column->overloads = &all[i];
}

bool load_overloads(struct loader *loader)
{
    PGresult *rows = loader_query(loader, "overloads");
    if (!rows)
        return false;
    size_t count = (size_t)PQntuples(rows);
    struct overload *all = ARENA_NEW(loader->arena, struct overload, count);
    EACH_ROW (row, rows)
        all[row.number] = (struct overload){.type = row_oid(row, "type"),
                                            .name = row_copy(loader, row, "name"),
                                            .sql = row_copy(loader, row, "sql"),
                                            .operand_sql = row_copy(loader, row, "operand_sql"),
                                            .usable_by = row_number(row, "usable_by")};
    PQclear(rows);
    VEC_EACH (column, &loader->columns)
        attach(*column, all, count);
    return true;
}
