/*
 * For each table, what the queries in use need a round to find out about its changed rows.
 *
 * A thousand queries that all compare `owner_id` with something need that column read once. So each
 * compiled query adds its needs here, equal ones are counted together, and locate.h serves the sum.
 * Changes to a table that is not here are dropped unread.
 */
#pragma once

#include "base/hash.h"
#include "query/reach.h"
#include "realtime/read/reader.h"

/* The union of column sets that come and go. Sets of ALL_COLUMNS are counted apart. */
struct column_counts {
    int wholes, parts;
    int refs[COLUMN_SET_BITS];
};

/* Of the sets other than ALL_COLUMNS. */
column_set column_counts_union(const struct column_counts *counts);

/* SQL that locates a changed row: a facet of it, or a link to the rows that embed it. */
struct locator {
    uint64_t hash; /* of `sql` */
    char *sql;
    int refs;

    struct storage storage; /* of a link, or of a facet that joins; else empty */

    /* Only for a link. */
    Oid root;
    int selecting_refs; /* from queries whose root rows must be routed by their facets */
    struct column_counts columns;
    bool too_slow;

    UT_hash_handle hh;
};

struct watched_table {
    Oid table;
    int refs;
    int old_row_refs;  /* from queries that need the previous snapshot to keep up with it */
    int listener_refs; /* from queries for which a full read cannot stand in for keys */
    struct column_counts columns;
    struct locator *facets, *links;
    UT_hash_handle hh;
};

struct query_needs {
    const struct plan *plan;
    const struct reach *reach;
    struct storage storage;
    bool is_for_listeners;
};

/* Returns whether a table needs old rows that did not before. */
bool watched_add(struct watched_table **tables, const struct query_needs *needs);
void watched_remove(struct watched_table **tables, const struct query_needs *needs);

struct watched_table *watched_find(struct watched_table *tables, Oid table);
bool watched_need_old_rows(const struct watched_table *tables);

struct locator *locators_find(struct locator *locators, uint64_t hash);
