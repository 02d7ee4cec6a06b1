/*
 * The SQL that reads a node, in three layers, so that JSON is built only for rows that are sent:
 *
 *   page   the table's rows, filtered, grouped, ordered and limited, again called t0, t1, …
 *   shape  the selected values of one such row, embeddings among them, as one JSON row
 *   guard  a running total that fails the statement as soon as the rows pass a limit
 *
 * Embeddings are subqueries, never joins, so every layer keeps the page's order.
 */
#pragma once

#include "query/sql.h"

/* "(SELECT …) t0", with at most max_rows + 1 rows. */
void select_add_page(struct sql *sql, const struct node *node);

/*
 * The row as JSON, and what must follow the page in FROM for it. The row of a function that returns
 * plain values is that value. For CSV it is a JSON string that holds the row's record literal.
 */
void select_add_row(struct sql *sql, const struct node *node);
void select_add_shape(struct sql *sql, const struct node *node);

/* A whole statement with one column: the guarded JSON rows, in order. */
void select_add_rows(struct sql *sql, const struct node *node);

/* A scalar subquery: how many rows there are on the page, however long, or on all pages. */
void select_add_page_count(struct sql *sql, const struct node *node);
void select_add_total_count(struct sql *sql, const struct node *node);

/* In a grouped node's page, the output at `position` is the column with this name. */
#define GROUPED_COLUMN "c%d"
