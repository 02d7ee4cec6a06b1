#include "query/policy/route.h"

#include <assert.h>
#include <string.h>

/* Past this many alternatives, looking costs as much as asking. */
enum { MAX_CHILDREN = 64 };

const struct route route_always = {.kind = ROUTE_ALWAYS}, route_never = {.kind = ROUTE_OR};

static bool same_text(const char *a, const char *b)
{
    return a == b || (a && b && strcmp(a, b) == 0);
}

bool term_equals(const struct term *a, const struct term *b)
{
    return a == b || (a && b && a->as_login == b->as_login && a->filter == b->filter &&
                      same_text(a->sql, b->sql));
}

static bool route_equals(const struct route *a, const struct route *b)
{
    bool equal = a->kind == b->kind && a->child_count == b->child_count &&
                 same_text(a->facet_sql, b->facet_sql) && term_equals(a->source, b->source);
    for (size_t i = 0; equal && i < a->child_count; i++)
        equal = route_equals(a->children[i], b->children[i]);
    return equal;
}

/* Whether `route` adds nothing beside `sibling`: `a OR a`, `a OR (a AND b)`, `a AND (a OR b)`. */
static bool is_absorbed(const struct route *route, const struct route *sibling)
{
    for (size_t i = 0; i < route->child_count; i++)
        if (route_equals(route->children[i], sibling))
            return true;
    return route_equals(route, sibling);
}

static void add_child(const struct route **children, size_t *count, const struct route *child)
{
    for (size_t i = 0; i < *count; i++)
        if (is_absorbed(child, children[i]))
            return;
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++)
        if (!is_absorbed(children[i], child))
            children[kept++] = children[i];
    children[kept] = child;
    *count = kept + 1;
}

static bool is_never(const struct route *route)
{
    return route->kind == ROUTE_OR && route->child_count == 0;
}

const struct route *route_join(struct arena *arena, enum route_kind kind, const struct route *a,
                               const struct route *b)
{
    assert(kind == ROUTE_AND || kind == ROUTE_OR);
    if (a->kind == ROUTE_ALWAYS || is_never(b))
        return kind == ROUTE_AND ? b : a;
    if (b->kind == ROUTE_ALWAYS || is_never(a))
        return kind == ROUTE_AND ? a : b;

    const struct route **children =
        ARENA_NEW(arena, const struct route *, a->child_count + b->child_count + 2);
    size_t count = 0;
    if (a->kind != kind)
        children[count++] = a;
    for (size_t i = 0; a->kind == kind && i < a->child_count; i++)
        children[count++] = a->children[i];
    if (b->kind != kind)
        add_child(children, &count, b);
    for (size_t i = 0; b->kind == kind && i < b->child_count; i++)
        add_child(children, &count, b->children[i]);
    if (count > MAX_CHILDREN)
        return kind == ROUTE_AND ? a : &route_always;
    struct route joined = {kind, .children = children, .child_count = count};
    return count == 1 ? children[0] : arena_copy(arena, &joined, sizeof joined);
}

bool route_is_narrow(const struct route *route)
{
    if (route->kind != ROUTE_AND && route->kind != ROUTE_OR)
        return route->kind == ROUTE_MATCH && !route->broad;
    bool decisive = route->kind == ROUTE_AND;
    for (size_t i = 0; i < route->child_count; i++)
        if (route_is_narrow(route->children[i]) == decisive)
            return decisive;
    return !decisive;
}

const struct route *route_copy(struct arena *arena, const struct route *route)
{
    struct route *copy = arena_copy(arena, route, sizeof *route);
    const struct route **children = ARENA_NEW(arena, const struct route *, route->child_count);
    for (size_t i = 0; i < route->child_count; i++)
        children[i] = route_copy(arena, route->children[i]);
    copy->children = children;
    if (route->facet_sql)
        copy->facet_sql = arena_strdup(arena, route->facet_sql);
    if (route->source) {
        struct term term = *route->source;
        term.sql = arena_strdup(arena, term.sql);
        term.narrowing = term.narrowing ? arena_strdup(arena, term.narrowing) : NULL;
        copy->source = arena_copy(arena, &term, sizeof term);
    }
    return copy;
}
