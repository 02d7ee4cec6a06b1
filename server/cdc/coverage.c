#include "cdc/coverage.h"

#include "cdc/table_key.h"
#include "query/reach.h"

static bool have_same_key(const struct table *a, const struct table *b)
{
    if (a->key.count != b->key.count)
        return false;
    for (size_t i = 0; i < a->key.count; i++)
        if (strcmp(a->key.items[i]->name, b->key.items[i]->name) != 0)
            return false;
    return a->key.count > 0;
}

static void add_source(struct coverage *coverage, const struct table *relation,
                       const struct table *table)
{
    VEC_PUSH(&coverage->sources,
             (struct source){.relation = relation,
                             .table = table,
                             .keyed = have_same_key(key_owner(relation), table)});
}

static void add_sources(struct coverage *coverage, const struct table *table)
{
    add_source(coverage, table, table);
    for (size_t i = 0; table->kind == TABLE_PLAIN && i < table->storage_count; i++) {
        const struct table *child = catalog_find_oid(coverage->catalog, table->storage[i]);
        if (child && child != table)
            add_source(coverage, child, table);
    }
}

static int compare_sources(const void *left, const void *right)
{
    Oid a = ((const struct source *)left)->relation->oid;
    Oid b = ((const struct source *)right)->relation->oid;
    return (a > b) - (a < b);
}

struct coverage *coverage_new(struct catalog *catalog)
{
    struct coverage *coverage = mem_alloc(sizeof *coverage);
    coverage->refs = 1;
    coverage->catalog = catalog_ref(catalog);
    for (size_t i = 0; i < catalog->table_count; i++)
        if (reach_needs_capture(catalog, &catalog->tables[i]))
            add_sources(coverage, &catalog->tables[i]);
    VEC_SORT(&coverage->sources, compare_sources);
    return coverage;
}

struct coverage *coverage_ref(struct coverage *coverage)
{
    coverage->refs++;
    return coverage;
}

void coverage_unref(struct coverage *coverage)
{
    if (!coverage || --coverage->refs > 0)
        return;
    catalog_unref(coverage->catalog);
    VEC_FINI(&coverage->sources);
    VEC_FINI(&coverage->uncovered);
    free(coverage);
}

void coverage_finish(struct coverage *coverage, enum capture_mode mode)
{
    coverage->mode = mode;
    VEC_EACH (source, &coverage->sources) {
        if (mode == CAPTURE_API) {
            source->cover = COVER_API;
            source->stamp = 0;
        }
        if (source->cover == COVER_NONE)
            VEC_PUSH(&coverage->uncovered, source->table->oid);
        coverage->uses_triggers |= source->cover == COVER_TRIGGERS;
    }
}

static struct source *source_at(const struct coverage *coverage, size_t index, Oid relation)
{
    bool found =
        index < coverage->sources.count && coverage->sources.items[index].relation->oid == relation;
    return found ? &coverage->sources.items[index] : NULL;
}

struct source *coverage_first(const struct coverage *coverage, Oid relation)
{
    size_t first = 0;
    for (size_t end = coverage->sources.count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (coverage->sources.items[middle].relation->oid < relation)
            first = middle + 1;
        else
            end = middle;
    }
    return source_at(coverage, first, relation);
}

struct source *coverage_next(const struct coverage *coverage, struct source *source)
{
    return source_at(coverage, (size_t)(source - coverage->sources.items) + 1,
                     source->relation->oid);
}

void coverage_report(const struct coverage *coverage, struct backlog *backlog, enum origin origin,
                     Oid relation, enum change_kind kind, uint64_t transaction,
                     const struct key_list *keys)
{
    for (struct source *source = coverage_first(coverage, relation); source;
         source = coverage_next(coverage, source))
        if (source->keyed || origin != FROM_API)
            backlog_add(backlog, origin, source->table->oid,
                        source->keyed ? kind : CHANGE_EVERYTHING, transaction, keys);
}
