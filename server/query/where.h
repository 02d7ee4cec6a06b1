/* The SQL that picks a node's rows: its tables, its tie to its parent, and its filters. */
#pragma once

#include "query/sql.h"

/* " FROM … WHERE …" */
void where_add_from(struct sql *sql, const struct node *node);

/* " AND …" for each condition; for a node, also for each of its inner embeddings. */
void where_add_conditions(struct sql *sql, const struct condition *conditions);
void where_add_filters(struct sql *sql, const struct node *node);

/* A field of `node`, or of a to-one embedding below it. */
void where_add_field(struct sql *sql, const struct node *node, const struct field *field);

/* Between these two goes an expression over `owner`; together they make one over `node`. */
void where_begin_reach(struct sql *sql, const struct node *node, const struct node *owner);
void where_end_reach(struct sql *sql, const struct node *node, const struct node *owner);

/* The WHERE of an UPDATE or DELETE. */
void where_add_for_write(struct sql *sql, const struct node *root);
