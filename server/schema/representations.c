/* Gives each column its domain's representation. */
#include "db/types.h"
#include "schema/loader.h"

static void attach(struct column *column, Oid source, Oid target, const struct function *function)
{
    if (column->declared_type == source && target == TYPE_JSON)
        column->representation.to_json = function;
    else if (column->declared_type == target && source == TYPE_JSON)
        column->representation.from_json = function;
    else if (column->declared_type == target && source == TYPE_TEXT)
        column->representation.from_text = function;
}

bool load_representations(struct loader *loader)
{
    PGresult *rows = loader_query(loader, "representations");
    if (!rows)
        return false;

    EACH_ROW (row, rows) {
        struct function *function =
            (struct function *)catalog_find_function_oid(loader->catalog, row_oid(row, "function"));
        if (!function)
            continue;
        function->represents = true;
        Oid source = row_oid(row, "source"), target = row_oid(row, "target");
        VEC_EACH (column, &loader->columns)
            attach(*column, source, target, function);
    }
    PQclear(rows);
    return true;
}
