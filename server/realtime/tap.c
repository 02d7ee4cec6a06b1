#include "realtime/tap.h"

struct tap *taps_find(struct tap *taps, Oid table)
{
    struct tap *tap;
    HASH_FIND(hh, taps, &table, sizeof table, tap);
    return tap;
}

struct probe *probes_find(struct probe *probes, uint64_t hash)
{
    struct probe *probe;
    HASH_FIND(hh, probes, &hash, sizeof hash, probe);
    return probe;
}

bool taps_need_past(const struct tap *taps)
{
    while (taps && !taps->past_refs)
        taps = taps->hh.next;
    return taps != NULL;
}

/* Adds `delta` references. Returns NULL once the last is gone. */
static struct probe *count_probe(struct probe **probes, const char *sql, int delta)
{
    uint64_t hash = hash_str(sql);
    struct probe *probe = probes_find(*probes, hash);
    if (!probe) {
        probe = mem_alloc(sizeof *probe);
        *probe = (struct probe){.hash = hash, .sql = mem_strdup(sql)};
        HASH_ADD(hh, *probes, hash, sizeof hash, probe);
    }
    probe->refs += delta;
    if (probe->refs)
        return probe;
    HASH_DEL(*probes, probe);
    free((void *)probe->storage.oids);
    free(probe->sql);
    free(probe);
    return NULL;
}

static void count_facets(struct tap *tap, const struct route *route, int delta)
{
    if (route->kind == ROUTE_MATCH)
        count_probe(&tap->facets, route->facet_sql, delta);
    for (size_t i = 0; i < route->child_count; i++)
        count_facets(tap, route->children[i], delta);
}

static void count_link(struct tap *tap, const struct tap_claim *claim, const struct link *link,
                       int delta)
{
    struct probe *probe = count_probe(&tap->links, link->roots_sql, delta);
    if (!probe)
        return;
    if (link->selects_roots || !claim->plan->keyed_sql)
        probe->selecting_refs += delta;
    if (delta < 0)
        return;
    /* The newest claim knows best: the same SQL may by now name another table. */
    probe->root = claim->plan->table->oid;
    Oid *oids = mem_resize((void *)probe->storage.oids, claim->storage.count, sizeof *oids);
    probe->storage.oids = memcpy(oids, claim->storage.oids, claim->storage.count * sizeof *oids);
    probe->storage.count = claim->storage.count;
}

/* A view that holds its rows' keys needs no old rows, unless a link's old path runs through them.
 */
static bool needs_past(const struct tap_claim *claim, const struct watch *watch)
{
    if (claim->listens || claim->plan->link_count)
        return true;
    return watch->kind == WATCH_RESULT && watch->route->kind != ROUTE_ALWAYS;
}

static bool count_watch(struct tap **taps, const struct tap_claim *claim, const struct watch *watch,
                        int delta)
{
    struct tap *tap = taps_find(*taps, watch->table->oid);
    if (!tap) {
        tap = mem_alloc(sizeof *tap);
        tap->table = watch->table->oid;
        HASH_ADD(hh, *taps, table, sizeof tap->table, tap);
    }
    bool past_is_new = needs_past(claim, watch) && !tap->past_refs;
    tap->refs += delta;
    tap->past_refs += needs_past(claim, watch) ? delta : 0;
    tap->listener_refs += claim->listens && watch->kind == WATCH_ROWS ? delta : 0;
    if (watch->kind == WATCH_LINK)
        count_link(tap, claim, watch->link, delta);
    else
        count_facets(tap, watch->route, delta);
    if (!tap->refs) {
        HASH_DEL(*taps, tap);
        free(tap);
    }
    return past_is_new;
}

bool taps_claim(struct tap **taps, const struct tap_claim *claim)
{
    bool past_is_new = false;
    for (size_t i = 0; i < claim->reach->watch_count; i++)
        past_is_new |= count_watch(taps, claim, &claim->reach->watches[i], 1);
    return past_is_new;
}

void taps_release(struct tap **taps, const struct tap_claim *claim)
{
    for (size_t i = 0; i < claim->reach->watch_count; i++)
        count_watch(taps, claim, &claim->reach->watches[i], -1);
}
