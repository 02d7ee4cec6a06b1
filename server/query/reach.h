/*
 * Which writes can reach a query's result, worked out from its filter and the policies under it.
 *
 * A *facet* is an expression over a changed row, such as its owner. A *term* is an expression over
 * the identity, such as its user id or its rooms. Both give text *tokens*, spelled so that values
 * that PostgreSQL calls equal have equal tokens. A *route* combines the two into a condition that
 * holds for every row that matters; it may hold for others too. What is not understood is ALWAYS.
 *
 * The analysis is in policy/: binder.h makes a tree of a table's policies and all that they run,
 * condition.h turns a condition into a route, and reads.h gives one route for each table met.
 */
#pragma once

#include "query/plan.h"
#include "query/policy/inputs.h"
#include "query/policy/route.h"
#include "query/policy/rules.h"

enum watch_kind {
    /* The plan's `key_table`: read the changed row again. */
    WATCH_ROWS,
    /* An embedded or joined table: its root rows count as changed. It has no route. */
    WATCH_LINK,
    /* One of the plan's parents: read again the rows that refer to the changed one. No route. */
    WATCH_PARENT,
    /* Anything else: if the route holds for the old or the new row, read all again, terms too. */
    WATCH_RESULT,
};

struct watch {
    enum watch_kind kind;
    const struct table *table; /* one that is captured: never a view; the root of its partitions */
    const struct route *route;
    const struct link *link;
    column_set columns; /* an update that changes none of these changes nothing */
};

enum recheck {
    RECHECK_NEVER,
    RECHECK_SELDOM, /* an opaque function might read something that went unnoticed */
    RECHECK_OFTEN,  /* the result depends on the clock, or on something that cannot be captured */
};

struct reach {
    const struct watch *watches; /* a WATCH_ROWS comes first */
    size_t watch_count;
    bool follows_links; /* it has a WATCH_LINK */

    /* Run as the identity: rows of (term int4, token text). NULL when it has no terms. */
    const char *terms_sql;
    const char *const *params;
    int param_count;
    /* The same for terms from SECURITY DEFINER code: run as the login role, with the claims set. */
    const char *login_terms_sql;
    int term_count;            /* of both */
    const bool *term_is_bound; /* for each: its tokens are the texts of numbers */

    struct versions versions; /* to check after a read */
    uint64_t rules_version;   /* of the policies, views and functions in its routes, or 0 */
    /*
     * With `traps_errors`, for the login role to run first: it locks the watched tables that it
     * may read, so that the read seldom has to wait for one. Else NULL.
     */
    const char *lock_sql;

    /* What it can read of a client's context. Clients who agree on that get the same result. */
    struct inputs inputs;

    enum recheck recheck;
    bool fresh_plans;   /* see identity_assume() */
    bool opaque;        /* it runs code that may read tables which it does not watch */
    bool sets_settings; /* the next identity in the transaction must not find them */
    bool traps_errors;  /* it may run a handler, which would take a lock timeout for an answer */
    bool shared;        /* every identity of the role gets the same result */

    /* Covers the signatures of all that it reads, and the functions that its policies call. */
    uint64_t signature;
};

/* Lives in the plan's arena. Cheap: policies are parsed once per catalog, by reach_prepare(). */
const struct reach *reach_of(struct plan *plan);

/* Analyses what the listed tables and functions run. Call it before sharing `catalog`. */
void reach_prepare(struct catalog *catalog);

/* A query on the listed table or function `reader` read `table`, which no analysis had found. */
struct hidden_read {
    Oid reader, table;
};

/* Has opaque queries on the reader watch the table. Call it right after reach_prepare(). */
void reach_add_hidden_read(struct catalog *catalog, struct hidden_read read);

/* Whether writes to `table` can change a listed table's results, its own included. */
bool reach_needs_capture(const struct catalog *catalog, const struct table *table);

/* For a listed table. */
struct rules reach_rules(const struct catalog *catalog, const struct table *table);

/* What a statement must guard against. The others are as in struct reach. */
struct hazards {
    struct rules rules;
    struct inputs inputs;
    bool traps_errors, sets_settings;
};

/* For a listed table, or a listed function's rows. */
struct hazards reach_hazards(const struct catalog *catalog, const struct table *table,
                             int role_index);

/* For a function that is listed or represents. */
struct hazards reach_function_hazards(const struct catalog *catalog,
                                      const struct function *function, int role_index);

/* For a listed view. NULL unless it can be read by key. */
const struct keyed_view *reach_keyed_view(const struct catalog *catalog, const struct table *view,
                                          int role_index);

/* For advice. A policy that has every subscriber asked about every write to `table`, or NULL. */
const struct policy *reach_unrouted_policy(const struct catalog *catalog, const struct table *table,
                                           int role_index);

/* Whether it is marked IMMUTABLE although it may read claims, tables or the clock. */
bool reach_is_mislabelled(const struct catalog *catalog, const struct function *function);
