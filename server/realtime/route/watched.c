#include "realtime/route/watched.h"

struct watched_table *watched_find(struct watched_table *tables, Oid table)
{
    struct watched_table *watched;
    HASH_FIND(hh, tables, &table, sizeof table, watched);
    return watched;
}

struct locator *locators_find(struct locator *locators, uint64_t hash)
{
    struct locator *locator;
    HASH_FIND(hh, locators, &hash, sizeof hash, locator);
    return locator;
}

bool watched_need_old_rows(const struct watched_table *tables)
{
    while (tables && !tables->old_row_refs)
        tables = tables->hh.next;
    return tables != NULL;
}

static void count_columns(struct column_counts *counts, column_set columns, int delta)
{
    *(columns == ALL_COLUMNS ? &counts->wholes : &counts->parts) += delta;
    for (size_t i = 0; columns != ALL_COLUMNS && i < COLUMN_SET_BITS; i++)
        counts->refs[i] += columns & column_set_at(i) ? delta : 0;
}

column_set column_counts_union(const struct column_counts *counts)
{
    column_set columns = 0;
    for (size_t i = 0; counts->parts && i < COLUMN_SET_BITS; i++)
        columns |= counts->refs[i] ? column_set_at(i) : 0;
    return columns;
}

/* Adds `delta` references. Returns NULL once the last is gone. */
static struct locator *count_locator(struct locator **locators, const char *sql, int delta)
{
    uint64_t hash = hash_str(sql);
    struct locator *locator = locators_find(*locators, hash);
    if (!locator) {
        locator = mem_alloc(sizeof *locator);
        *locator = (struct locator){.hash = hash, .sql = mem_strdup(sql)};
        HASH_ADD(hh, *locators, hash, sizeof hash, locator);
    }

    locator->refs += delta;
    if (locator->refs)
        return locator;
    HASH_DEL(*locators, locator);
    free((void *)locator->storage.oids);
    free(locator->sql);
    free(locator);
    return NULL;
}

static void set_storage(struct locator *locator, struct storage storage)
{
    Oid *oids = mem_resize((void *)locator->storage.oids, storage.count, sizeof *oids);
    locator->storage.oids = memcpy(oids, storage.oids, storage.count * sizeof *oids);
    locator->storage.count = storage.count;
}

static void count_facets(struct watched_table *watched, const struct query_needs *needs,
                         const struct route *route, int delta)
{
    struct locator *facet =
        route->facet_sql ? count_locator(&watched->facets, route->facet_sql, delta) : NULL;
    if (facet && route->joins && delta > 0)
        set_storage(facet, needs->storage);
    for (size_t i = 0; i < route->child_count; i++)
        count_facets(watched, needs, route->children[i], delta);
}

static void count_link(struct watched_table *watched, const struct query_needs *needs,
                       const struct watch *watch, int delta)
{
    const struct link *link = watch->link;
    struct locator *locator = count_locator(&watched->links, link->roots_sql, delta);
    if (!locator)
        return;
    count_columns(&locator->columns, watch->columns, delta);
    if (link->selects_roots || !needs->plan->keyed_sql)
        locator->selecting_refs += delta;
    if (delta < 0)
        return;

    /* The newest query knows best: the same SQL may by now name another table. */
    locator->root = link->root->oid;
    set_storage(locator, needs->storage);
}

/* A view that holds its rows' keys needs old rows only to compare, or to follow a link's old path.
 */
static bool needs_old_rows(const struct query_needs *needs, const struct watch *watch)
{
    if (needs->is_for_listeners || needs->plan->totals || needs->reach->follows_links ||
        watch->columns != ALL_COLUMNS)
        return true;
    return watch->kind == WATCH_RESULT && watch->route->kind != ROUTE_ALWAYS;
}

static bool count_watch(struct watched_table **tables, const struct query_needs *needs,
                        const struct watch *watch, int delta)
{
    struct watched_table *watched = watched_find(*tables, watch->table->oid);
    if (!watched) {
        watched = mem_alloc(sizeof *watched);
        watched->table = watch->table->oid;
        HASH_ADD(hh, *tables, table, sizeof watched->table, watched);
    }

    bool is_first_need = needs_old_rows(needs, watch) && !watched->old_row_refs;
    watched->refs += delta;
    watched->old_row_refs += needs_old_rows(needs, watch) ? delta : 0;
    watched->listener_refs += needs->is_for_listeners && watch->kind == WATCH_ROWS ? delta : 0;
    count_columns(&watched->columns, watch->columns, delta);
    if (watch->kind == WATCH_LINK)
        count_link(watched, needs, watch, delta);
    else if (watch->route)
        count_facets(watched, needs, watch->route, delta);

    if (!watched->refs) {
        HASH_DEL(*tables, watched);
        free(watched);
    }
    return is_first_need;
}

bool watched_add(struct watched_table **tables, const struct query_needs *needs)
{
    bool is_first_need = false;
    for (size_t i = 0; i < needs->reach->watch_count; i++)
        is_first_need |= count_watch(tables, needs, &needs->reach->watches[i], 1);
    return is_first_need;
}

void watched_remove(struct watched_table **tables, const struct query_needs *needs)
{
    for (size_t i = 0; i < needs->reach->watch_count; i++)
        count_watch(tables, needs, &needs->reach->watches[i], -1);
}
