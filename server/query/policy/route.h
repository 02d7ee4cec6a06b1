/* Building routes (query/reach.h). Each is kept in its simplest form. */
#pragma once

#include "query/reach.h"

struct term {
    const char *sql; /* a query for its tokens, without the word SELECT; NULL for a filter's */
    bool as_login;
    const struct spelling *spelling;
    /* " AND value" or " WHERE value": with a comparison after it, it narrows `sql`. May be NULL. */
    const char *narrowing;
    const struct equality *filter; /* its values are the tokens, or narrow them; may be NULL */
};

bool term_equals(const struct term *a, const struct term *b);

extern const struct route route_always, route_never;

/* ROUTE_AND or ROUTE_OR of the two. */
const struct route *route_join(struct arena *arena, enum route_kind kind, const struct route *a,
                               const struct route *b);

/* A deep copy, texts included. */
const struct route *route_copy(struct arena *arena, const struct route *route);
