/*
 * The text of policies, views and standard function bodies. Deparsing locks every table that the
 * text mentions, so only what has changed since the previous catalog is deparsed, never what is
 * behind a migration's lock, and the locks are let go at once.
 */
#include "base/asset.h"
#include "base/quote.h"
#include "db/blocking.h"
#include "schema/loader.h"

struct wanted {
    VEC(struct definition *) definitions;
    struct buf kinds, oids;
};

static int compare_definitions(const void *left, const void *right)
{
    const struct definition *a = left, *b = right;
    return a->oid != b->oid ? (a->oid > b->oid) - (a->oid < b->oid) : (int)a->kind - (int)b->kind;
}

static const struct definition *find(const struct catalog_index *index, enum definition_kind kind,
                                     Oid oid)
{
    struct definition key = {.oid = oid, .kind = kind};
    return bsearch(&key, index->definitions, index->definition_count, sizeof key,
                   compare_definitions);
}

const char *loader_definition(const struct loader *loader, enum definition_kind kind, Oid oid)
{
    const struct definition *definition = find(loader->index, kind, oid);
    return definition ? definition->text : NULL;
}

static const char *earlier_text(struct loader *loader, const struct definition *definition)
{
    if (!loader->previous)
        return NULL;
    const struct definition *old = find(loader->previous->index, definition->kind, definition->oid);
    bool same = old && old->text && strcmp(old->stamp, definition->stamp) == 0;
    return same ? arena_strdup(loader->arena, old->text) : NULL;
}

static void add_definition(struct loader *loader, struct row row, struct wanted *wanted)
{
    struct definition *definition = &loader->index->definitions[loader->index->definition_count++];
    definition->oid = row_oid(row, "oid");
    definition->kind = (enum definition_kind)row_text(row, "kind")[0];
    definition->stamp = row_copy(loader, row, "stamp");
    definition->text = earlier_text(loader, definition);
    if (definition->text || row_bool(row, "locked"))
        return;
    VEC_PUSH(&wanted->definitions, definition);
    quote_array_append(&wanted->kinds, row_text(row, "kind"));
    quote_array_append(&wanted->oids, row_text(row, "oid"));
}

static bool deparse(struct loader *loader, const struct wanted *wanted)
{
    if (!db_run(loader->conn, "savepoint before_locks", loader->err))
        return false;
    const char *params[] = {wanted->kinds.data, wanted->oids.data};
    PGresult *rows = db_query(loader->conn, asset_text("server/schema/deparse.sql"),
                              COUNT_OF(params), params, loader->err);
    if (!rows)
        return false;
    EACH_ROW (row, rows)
        wanted->definitions.items[row.number]->text = row_copy(loader, row, "text");
    PQclear(rows);
    return db_run(loader->conn, "rollback to before_locks", loader->err);
}

bool load_definitions(struct loader *loader)
{
    PGresult *rows = loader_query(loader, "definitions");
    if (!rows)
        return false;
    struct catalog_index *index = loader->index;
    index->definitions = ARENA_NEW(loader->arena, struct definition, PQntuples(rows));
    struct wanted wanted = {0};
    buf_add_str(&wanted.kinds, "{}");
    buf_add_str(&wanted.oids, "{}");
    EACH_ROW (row, rows)
        add_definition(loader, row, &wanted);
    PQclear(rows);

    bool ok = wanted.definitions.count == 0 || deparse(loader, &wanted);
    for (size_t i = 0; i < index->definition_count; i++)
        index->incomplete |= !index->definitions[i].text;
    VEC_FINI(&wanted.definitions);
    buf_fini(&wanted.kinds);
    buf_fini(&wanted.oids);
    return ok;
}
