#include "query/policy/reads.h"

#include "base/hash.h"
#include "query/policy/binder.h"
#include "query/policy/condition.h"

static const struct view_path no_path = {0};

struct collector {
    struct analysis *analysis;
    VEC(struct table_read) reads;
    long steps;
    /* For a view that is read by key, its query and its base there. Else NULL. */
    const struct select *keyed_query;
    const struct source *base;
};

static void show_through(struct arena *arena, const struct select *query,
                         const struct table *listed, const size_t *positions);

/* Listed column i shows the source's column number `positions[i]`, from 1; or none, for 0. */
static void show_source(struct arena *arena, struct source *source, const struct table *listed,
                        const size_t *positions)
{
    if (source->query) {
        show_through(arena, source->query, listed, positions);
    } else if (source->table) {
        source->shown = ARENA_NEW(arena, const struct column *, listed->column_count);
        for (size_t i = 0; i < listed->column_count; i++) {
            const struct column *base =
                positions[i] ? &source->table->columns[positions[i] - 1] : NULL;
            if (base && base->type == listed->columns[i].type && listed->columns[i].deterministic)
                source->shown[i] = base;
        }
    }
}

static size_t position_in(const struct source *source, const struct expr *target)
{
    if (target->kind != EXPR_COLUMN || target->source != source || !target->name)
        return 0;
    if (target->column)
        return (size_t)(target->column - source->table->columns) + 1;
    for (size_t i = 0; i < source->columns.count; i++)
        if (strcmp(source->columns.items[i], target->name) == 0)
            return i + 1;
    return 0;
}

/* A filter on a view's column is one on the base column that it shows, unless rows mix. */
static void show_through(struct arena *arena, const struct select *query,
                         const struct table *listed, const size_t *positions)
{
    if (query->mixes_rows)
        return;
    for (size_t i = 0; query->branches[0] && i < COUNT_OF(query->branches); i++)
        show_through(arena, query->branches[i], listed, positions);
    for (struct source *source = query->sources; source; source = source->next) {
        size_t *inner = ARENA_NEW(arena, size_t, listed->column_count);
        for (size_t i = 0; i < listed->column_count; i++)
            if (positions[i] && positions[i] <= query->targets.count)
                inner[i] = position_in(source, query->targets.items[positions[i] - 1]);
        if (!source->optional)
            show_source(arena, source, listed, inner);
    }
}

static const struct route *route_of_source(struct collector *collector, const struct select *select,
                                           struct source *source, const struct frame *frame)
{
    struct route_finder finder = {&collector->analysis->arena, source, frame, &collector->steps, 0};
    if (!source->table || source->table->kind == TABLE_VIEW)
        return &route_always;
    const struct route *route = &route_always;
    if (!source->optional)
        route = conditions_route(finder, select->conditions);
    else if (source->joins)
        route = condition_route(finder, source->joins);
    if (route_is_narrow(route) || !source->policy)
        return route;
    finder.frame = NULL;
    return route_join(finder.arena, ROUTE_AND, route, condition_route(finder, source->policy));
}

static void add_read(struct collector *collector, const struct source *source,
                     const struct route *route, struct view_path path)
{
    const struct analysis *analysis = collector->analysis;
    const struct table *table = source->table;
    if (!table || (table->kind != TABLE_PLAIN && table->kind != TABLE_PARTITIONED))
        return;

    size_t index = (size_t)(table - analysis->catalog->tables);
    column_set columns =
        analysis->tables[index] == SCANNED ? ALL_COLUMNS : analysis->columns[index];
    VEC_PUSH(&collector->reads, (struct table_read){table, route, columns, source->shown, path});

    if (source == collector->base) {
        struct table_read *first = collector->reads.items,
                          *last = first + collector->reads.count - 1;
        struct table_read own = *last;
        *last = *first;
        *first = own;
    }
}

/*
 * In a join, a table that the conditions tie to the identity is an anchor, and others are routed by
 * what they join in anchors; which makes them anchors in turn. Two tables must never be routed by
 * each other: a transaction that adds a row to both would then pass neither route. Nor is a
 * keyed view's base an anchor: terms are not read again when its rows change.
 */
static void collect_select(struct collector *collector, const struct select *select)
{
    struct arena *arena = &collector->analysis->arena;
    size_t waiting = 0;
    for (const struct source *source = select->sources; source; source = source->next)
        waiting++;
    struct source **sources = ARENA_NEW(arena, struct source *, waiting);
    const struct route **routes = ARENA_NEW(arena, const struct route *, waiting);
    struct frame anchors = {.sources = ARENA_NEW(arena, struct source *, waiting),
                            .conditions = select->conditions};
    waiting = 0;
    for (struct source *source = select->sources; source; source = source->next)
        sources[waiting++] = source;

    for (size_t before = waiting + 1; waiting && waiting < before;) {
        struct frame frame = anchors;
        before = waiting;
        waiting = 0;
        for (size_t i = 0; i < before; i++) {
            routes[waiting] = route_of_source(collector, select, sources[i], &frame);
            if (sources[i]->optional || !route_is_narrow(routes[waiting])) {
                sources[waiting++] = sources[i];
                continue;
            }
            add_read(collector, sources[i], routes[waiting], no_path);
            if (sources[i] != collector->base)
                anchors.sources[anchors.source_count++] = sources[i];
        }
    }

    for (size_t i = 0; i < waiting; i++) {
        bool is_joined = select == collector->keyed_query && sources[i] != collector->base;
        add_read(collector, sources[i], routes[i],
                 is_joined ? view_find_path(arena, select, collector->base, sources[i]) : no_path);
    }
}

static void collect(struct collector *collector)
{
    const struct analysis *analysis = collector->analysis;
    for (const struct select *select = analysis->selects; select; select = select->next)
        collect_select(collector, select);
    for (size_t i = 0; i < analysis->catalog->table_count; i++)
        if (analysis->tables[i] == SCANNED)
            add_read(collector, &(struct source){.table = &analysis->catalog->tables[i]},
                     &route_always, no_path);
}

static const struct policy *find_unrouted(struct collector *collector, struct source *root)
{
    const struct table_read *own = collector->reads.items;
    if (!root->each_policy || !own || own->route->kind != ROUTE_ALWAYS)
        return NULL;
    struct route_finder finder = {&collector->analysis->arena, root, .steps = &collector->steps};
    for (size_t i = 0; i < root->table->policy_count; i++) {
        const struct expr *condition = root->each_policy[i];
        if (condition && condition->kind != EXPR_CONSTANT &&
            condition_route(finder, condition)->kind == ROUTE_ALWAYS)
            return &root->table->policies[i];
    }
    return NULL;
}

static void sign(struct reads *reads, const struct analysis *analysis)
{
    const struct catalog *catalog = analysis->catalog;
    for (size_t i = 0; i < catalog->table_count; i++) {
        const struct table *table = &catalog->tables[i];
        if (analysis->tables[i] == NOT_MET)
            continue;
        reads->signature = hash_more(reads->signature, &table->signature, sizeof(uint64_t));
        if (table->row_security || table->kind == TABLE_VIEW)
            reads->rules_version += table->oid + table->version;
    }
    for (size_t i = 0; i < catalog->function_count; i++) {
        const struct function *function = &catalog->functions[i];
        if (analysis->functions[i] == NOT_MET)
            continue;
        reads->signature = hash_more(reads->signature, &function->signature, sizeof(uint64_t));
        reads->rules_version += function->oid + function->version;
    }
}

/* Copies the reads into the catalog's arena. */
static const struct table_read *keep_reads(struct catalog *catalog, struct collector *collector,
                                           const struct source *root)
{
    struct arena *arena = &catalog->arena;
    VEC_EACH (read, &collector->reads) {
        read->route = route_copy(arena, read->route);
        if (read->path.roots_sql)
            read->path.roots_sql = arena_strdup(arena, read->path.roots_sql);
        if (root && read->shown)
            read->shown = arena_copy(arena, (const void *)read->shown,
                                     root->table->column_count * sizeof(const struct column *));
    }
    return arena_copy(arena, collector->reads.items,
                      collector->reads.count * sizeof(struct table_read));
}

static const struct keyed_view *collect_keyed(struct catalog *catalog, struct analysis *analysis,
                                              const struct source *root)
{
    struct keyed_view view;
    const struct source *base =
        view_find_base(&catalog->arena, root->table, root->query, &view.key);
    if (!base)
        return NULL;

    struct collector collector = {.analysis = analysis, .keyed_query = root->query, .base = base};
    collect(&collector);
    view.base = base->table;
    view.items = keep_reads(catalog, &collector, root);
    view.count = collector.reads.count;
    assert(view.items->table == view.base);
    VEC_FINI(&collector.reads);
    return arena_copy(&catalog->arena, &view, sizeof view);
}

/* Ends the analysis. `root` is the source of the table that was read, or NULL after a call. */
static struct reads finish(struct catalog *catalog, struct analysis *analysis, struct source *root)
{
    assert(analysis->depth == 0);
    struct collector collector = {.analysis = analysis};
    collect(&collector);

    struct reads reads = {
        .items = keep_reads(catalog, &collector, root),
        .keyed = root ? collect_keyed(catalog, analysis, root) : NULL,
        .count = collector.reads.count,
        .unrouted = root ? find_unrouted(&collector, root) : NULL,
        .effects = analysis->effects,
    };
    sign(&reads, analysis);
    struct inputs inputs = analysis_finish_inputs(analysis);
    inputs_merge(&reads.inputs, &catalog->arena, &inputs);

    VEC_FINI(&collector.reads);
    arena_fini(&analysis->arena);
    return reads;
}

struct reads reads_of(struct catalog *catalog, const struct table *table, int role_index)
{
    struct analysis analysis;
    analysis_init(&analysis, catalog, role_index);
    size_t *positions = ARENA_NEW(&analysis.arena, size_t, table->column_count);
    for (size_t i = 0; i < table->column_count; i++)
        positions[i] = i + 1;
    struct source *root = analysis_read(&analysis, table);
    show_source(&analysis.arena, root, table, positions);
    return finish(catalog, &analysis, root);
}

struct reads reads_of_function(struct catalog *catalog, const struct function *function,
                               int role_index)
{
    struct analysis analysis;
    analysis_init(&analysis, catalog, role_index);
    analysis_call(&analysis, function);
    return finish(catalog, &analysis, NULL);
}

struct reads reads_of_rooms(struct catalog *catalog, int role_index)
{
    struct analysis analysis;
    analysis_init(&analysis, catalog, role_index);
    analysis_try_rooms(&analysis);
    return finish(catalog, &analysis, NULL);
}
