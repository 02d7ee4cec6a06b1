/*
 * Ties a parsed query's names to the catalog, for one role. PostgreSQL still enforces the grants.
 */
#pragma once

#include "query/request.h"
#include "query/tree.h"

/* Parses the request, and finds the table or the function that it names. */
MUST_CHECK bool query_open(struct query *query, const struct request *request);

/* The root's table must be known. A root without outputs gets none: see query_select_all(). */
MUST_CHECK bool query_bind(struct query *query);

/* Makes a missing `select` mean `*`. */
void query_select_all(struct query *query);

/* An output for one column of `node`. */
struct output *output_new(struct query *query, const struct node *node,
                          const struct column *column);
