/* A row's place in a query's order, packed from PostgreSQL's binary values and compared in C. */
#pragma once

#include "base/buf.h"
#include "query/plan.h"

enum order { ORDER_BEFORE = -1, ORDER_SAME, ORDER_AFTER, ORDER_UNKNOWN };

/* Appends the place of one row that a plan's statement gave. */
void order_pack(struct buf *place, const struct plan *plan, const PGresult *rows, int row);

/* ORDER_UNKNOWN when it comes down to a value that only PostgreSQL can compare. */
enum order order_compare(const struct plan *plan, const char *place, const char *other);
