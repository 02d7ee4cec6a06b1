/*
 * What reading a listed table as one client role depends on: for each table met on the way, a route
 * that holds for every row of it that can affect the result.
 */
#pragma once

#include "query/column_set.h"
#include "query/policy/inputs.h"
#include "query/policy/route.h"
#include "query/policy/view_key.h"

struct table_read {
    const struct table *table;
    const struct route *route;
    column_set columns; /* that policies, views and functions read */
    /* For each column of the listed table, the one here that it shows. Either may be NULL. */
    const struct column *const *shown;
    struct view_path path; /* in a keyed view; where there is one, it takes the route's place */
};

/* How a view is read by its base's key (view_key.h). */
struct keyed_view {
    const struct table *base;
    struct column_list key;         /* the view's columns */
    const struct table_read *items; /* the base's own comes first */
    size_t count;
};

struct reads {
    const struct table_read *items; /* the table's own comes first, unless it is a view */
    size_t count;
    const struct keyed_view *keyed; /* or NULL */
    const struct policy *unrouted;  /* one of its own that makes its route ALWAYS, or NULL */
    unsigned effects;               /* tree.h */
    struct inputs inputs;
    uint64_t signature;
    uint64_t rules_version; /* see reach.h */
};

/* The result lives in the catalog's arena. */
struct reads reads_of(struct catalog *catalog, const struct table *table, int role_index);

/* The same for a call. Its routes' terms may hold marks for the arguments (argument.h). */
struct reads reads_of_function(struct catalog *catalog, const struct function *function,
                               int role_index);

/* The same for the rights in a room. The catalog must have `messages`, which is not among them. */
struct reads reads_of_rooms(struct catalog *catalog, int role_index);
