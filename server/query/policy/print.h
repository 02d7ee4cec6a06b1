/*
 * Writes part of a tree as SQL that stands alone, if it means there what it meant in its place.
 * That depends on who runs it: a SECURITY DEFINER helper's query may read a table that the client
 * cannot, and `current_user` differs between the two. Each node says which readers it suits.
 */
#pragma once

#include "query/policy/tree.h"

/* The alias of the changed row in a facet. */
enum { SUBJECT_ALIAS = -1 };

struct printer {
    struct arena *arena;
    enum reader reader;
    int given;     /* aliases 1 to `given` are the caller's, at most 63 */
    uint64_t used; /* bit n: the latest text uses the caller's alias n */
    long *steps;   /* counts the nodes visited */
};

/*
 * NULL unless the reader can evaluate all of `expr`. A column is within reach if its source is
 * inside `expr`, or was given an alias by the caller.
 */
const char *print_expr(struct printer *printer, const struct expr *expr);
