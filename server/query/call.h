/*
 * `rpc/NAME`: picks the overload that a request's arguments fit, and makes its rows the query's
 * root.
 *
 * A POST gives the arguments in its body. A GET or a live query gives them among its filters, as in
 * `rpc/search?words=cats&rank=gt.0.5`, or all together as a JSON object in `$args`.
 */
#pragma once

#include "query/request.h"
#include "query/sql.h"

/* Sets the query's root and values, and parses the rest of the request. */
MUST_CHECK bool call_open(struct query *query, const struct request *request);

/* A subquery for the rows of a call, or of a computed relationship. */
void call_add_rows(struct sql *sql, const struct node *node);
