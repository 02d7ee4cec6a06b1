#include "cdc/coverage.h"

#include "cdc/table_key.h"
#include "query/reach.h"

#include <assert.h>

static bool have_same_key(const struct table *a, const struct table *b)
{
    if (a->key.count != b->key.count)
        return false;
    for (size_t i = 0; i < a->key.count; i++)
        if (strcmp(a->key.items[i]->name, b->key.items[i]->name) != 0)
            return false;
    return a->key.count > 0;
}

static void add_entry(struct coverage *coverage, const struct table *relation,
                      const struct table *table)
{
    VEC_PUSH(&coverage->entries,
             (struct covered){.relation = relation,
                              .table = table,
                              .keyed = have_same_key(key_owner(relation), table)});
}

static void add_entries(struct coverage *coverage, const struct table *table)
{
    add_entry(coverage, table, table);
    for (size_t i = 0; table->kind == TABLE_PLAIN && i < table->storage_count; i++) {
        const struct table *child = catalog_find_oid(coverage->catalog, table->storage[i]);
        if (child && child != table)
            add_entry(coverage, child, table);
    }
}

static int compare_entries(const void *left, const void *right)
{
    Oid a = ((const struct covered *)left)->relation->oid;
    Oid b = ((const struct covered *)right)->relation->oid;
    return (a > b) - (a < b);
}

struct coverage *coverage_new(struct catalog *catalog)
{
    struct coverage *coverage = mem_alloc(sizeof *coverage);
    coverage->refs = 1;
    coverage->catalog = catalog_ref(catalog);
    for (size_t i = 0; i < catalog->table_count; i++)
        if (reach_needs_capture(catalog, &catalog->tables[i]))
            add_entries(coverage, &catalog->tables[i]);
    VEC_SORT(&coverage->entries, compare_entries);
    return coverage;
}

struct coverage *coverage_ref(struct coverage *coverage)
{
    coverage->refs++;
    return coverage;
}

void coverage_unref(struct coverage *coverage)
{
    assert(!coverage || coverage->refs > 0);
    if (!coverage || --coverage->refs > 0)
        return;
    catalog_unref(coverage->catalog);
    VEC_FINI(&coverage->entries);
    VEC_FINI(&coverage->uncovered);
    free(coverage);
}

void coverage_finish(struct coverage *coverage, enum capture_mode mode)
{
    coverage->mode = mode;
    VEC_EACH (covered, &coverage->entries) {
        if (mode == CAPTURE_API) {
            covered->cover = COVER_API;
            covered->stamp = 0;
        }
        if (covered->cover == COVER_NONE)
            VEC_PUSH(&coverage->uncovered, covered->table->oid);
        coverage->uses_triggers |= covered->cover == COVER_TRIGGERS;
    }
}

static struct covered *entry_at(const struct coverage *coverage, size_t index, Oid relation)
{
    bool found =
        index < coverage->entries.count && coverage->entries.items[index].relation->oid == relation;
    return found ? &coverage->entries.items[index] : NULL;
}

struct covered *coverage_first(const struct coverage *coverage, Oid relation)
{
    size_t first = 0;
    for (size_t end = coverage->entries.count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (coverage->entries.items[middle].relation->oid < relation)
            first = middle + 1;
        else
            end = middle;
    }
    return entry_at(coverage, first, relation);
}

struct covered *coverage_next(const struct coverage *coverage, struct covered *covered)
{
    return entry_at(coverage, (size_t)(covered - coverage->entries.items) + 1,
                    covered->relation->oid);
}

void coverage_report(const struct coverage *coverage, struct backlog *backlog, enum origin origin,
                     Oid relation, enum change_kind kind, uint64_t transaction,
                     const struct key_list *keys)
{
    for (struct covered *covered = coverage_first(coverage, relation); covered;
         covered = coverage_next(coverage, covered))
        if (covered->keyed || origin != FROM_API)
            backlog_add(backlog, origin, covered->table->oid,
                        covered->keyed ? kind : CHANGE_EVERYTHING, transaction, keys);
}
