/*
 * What the listed functions return. Each result is described as a table, so that a query can
 * filter, order and embed it as any other. Grants on columns do not apply to it: whoever may call
 * the function gets all that it returns.
 */
#include "db/types.h"
#include "schema/loader.h"

static void read_column(struct loader *loader, struct row row, struct column *column)
{
    *column = (struct column){
        .name = row_copy(loader, row, "name"),
        .number = (int)row_oid(row, "position"),
        .type = row_oid(row, "type"),
        .type_sql = row_copy(loader, row, "type_sql"),
        .declared_type = row_oid(row, "declared_type"),
        .type_name = row_copy(loader, row, "type_name"),
        .category = *row_text(row, "category"),
        .readable_by = ~(role_set)0,
    };
    VEC_PUSH(&loader->columns, column);
}

/* `count` rows from `first` on describe it. */
static void read_result(struct loader *loader, struct row first, size_t count,
                        struct function *function)
{
    struct column *columns = ARENA_NEW(loader->arena, struct column, count);
    for (size_t i = 0; i < count; i++) {
        struct row row = {first.result, first.number + (int)i};
        read_column(loader, row, &columns[i]);
        row_sign(row, &function->signature);
    }

    struct column *value = ARENA_NEW(loader->arena, struct column, 1);
    read_column(loader, first, value);
    value->function = function;
    function->value = value;

    bool is_row = count > 1;
    function->result_kind = is_row                     ? RESULT_ROW
                            : value->type == TYPE_VOID ? RESULT_VOID
                                                       : RESULT_VALUE;
    struct table rows = {
        .oid = function->oid,
        .schema = function->schema,
        .name = function->name,
        .sql_name = function->sql_name,
        .kind = TABLE_FUNCTION,
        .listed = true,
        .columns = columns + is_row,
        .column_count = count - is_row,
        .function = function,
        .row_type = catalog_find_oid(loader->catalog, row_oid(first, "relation")),
    };
    function->rows = arena_copy(loader->arena, &rows, sizeof rows);
}

bool load_results(struct loader *loader)
{
    if (!loader->settings->functions.count)
        return true;
    PGresult *rows = loader_query(loader, "results");
    if (!rows)
        return false;

    for (struct row row = {rows, 0}; row.number < PQntuples(rows);) {
        size_t count = row_count_alike(row, "function");
        const struct function *function =
            catalog_find_function_oid(loader->catalog, row_oid(row, "function"));
        if (function && function->listed)
            read_result(loader, row, count, (struct function *)function);
        row.number += (int)count;
    }
    PQclear(rows);
    return true;
}
