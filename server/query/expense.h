/*
 * Why a live query costs more than a plain window does, in words for `doctor` and the inspector.
 * The texts name tables, columns and policies, and never a value from the query or from a client.
 */
#pragma once

#include "query/reach.h"

enum expense_kind {
    EXPENSE_SHAPE,
    EXPENSE_INDEX,
    EXPENSE_ROUTING,
    EXPENSE_RECHECK,
    EXPENSE_SHARING
};

struct expense {
    enum expense_kind kind;
    const char *text;
    const char *fix; /* may be NULL */
};

struct expenses {
    const struct expense *items;
    size_t count;
};

/* The result lives in `arena`. */
struct expenses expenses_of(struct arena *arena, const struct plan *plan,
                            const struct reach *reach);

/* For a column by which a join finds rows. */
struct expense expense_of_missing_index(struct arena *arena, struct missing_index missing);
