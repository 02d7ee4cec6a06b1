/*
 * How far a target has got, in rowcast.applied: one position for each table, which tells repeated
 * events from new ones whichever feed brings them, and one for each feed, which shows a hole in it.
 */
#pragma once

#include "feed/apply/target.h"

struct subject {
    struct position applied;
    bool touched; /* by the open transaction */
    const char *name;
    UT_hash_handle hh;
};

struct memory {
    struct subject *subjects; /* by history and name */
    VEC(struct subject *) touched;
    struct arena arena;
    struct buf key, names, position;
};

/* Waits while another process applies to it. */
MUST_CHECK struct subject *memory_find(struct memory *memory, struct target *target,
                                       uint64_t history, const char *name, struct error *err);

void memory_touch(struct memory *memory, struct subject *subject);

/* Moves what was touched to `position`, in the open transaction. */
MUST_CHECK bool memory_advance(struct memory *memory, struct target *target,
                               const struct position *position, struct error *err);
void memory_untouch(struct memory *memory);

/* Stores a table's columns, and gives a row with those that it had before. */
MUST_CHECK PGresult *memory_swap_columns(struct target *target, const struct subject *table,
                                         const struct record *schema, struct error *err);

void memory_fini(struct memory *memory);
