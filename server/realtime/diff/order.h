/*
 * A row's place in a query's order, packed from PostgreSQL's binary values and compared in C.
 *
 * Some values only PostgreSQL can compare: collated text, enums, citext. For those a keyed read
 * takes along some values that the view holds, and gives back their *ranks* and those of the rows
 * that it found. Two such values compare by their ranks, or not at all.
 */
#pragma once

#include "base/vec.h"
#include "query/plan.h"

enum order { ORDER_BEFORE = -1, ORDER_SAME, ORDER_AFTER, ORDER_UNKNOWN };

struct sort_value {
    int32_t len; /* negative for NULL */
    const char *bytes;
};

struct ranked_value {
    size_t term;
    struct sort_value value;
    uint64_t rank;
};

/* A zeroed one is empty. It points into the places and the rows that it was given. */
struct ranks {
    VEC(struct ranked_value) values;
};

struct sort_value sort_value_at(const PGresult *rows, int row, int column);

/* From an ascending comparison of two values that are not NULL. */
enum order order_directed(const struct sort_term *term, int difference);

/* By one term. Opaque values that differ are ORDER_UNKNOWN. */
enum order order_compare_values(const struct sort_term *term, struct sort_value a,
                                struct sort_value b);

/* Appends the place of one row that a plan's statement gave. */
void order_pack(struct buf *place, const struct plan *plan, const PGresult *rows, int row);

/* ORDER_UNKNOWN when it comes down to a value that has no rank. `ranks` may be NULL. */
enum order order_compare(const struct plan *plan, const struct ranks *ranks, const char *place,
                         const char *other);

/* Has the opaque values of `place` ranked by the next read. */
void ranks_want(struct ranks *ranks, const struct plan *plan, const char *place);

/* Fills in the parameters that follow a ranked statement's keys. False if they are too long. */
MUST_CHECK bool ranks_write_params(struct ranks *ranks, const struct plan *plan,
                                   struct arena *arena, const char **params);

/* Takes the ranks out of that statement's answer. */
void ranks_read(struct ranks *ranks, const struct plan *plan, const PGresult *rows);

void ranks_fini(struct ranks *ranks);
