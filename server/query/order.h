/* A node's order: what the query asks for, then whatever makes it the same on every read. */
#pragma once

#include "query/tree.h"

/* The node's outputs and embeddings must be bound. */
MUST_CHECK bool order_bind(struct query *query, struct node *node);

/* Breaks ties by the primary key, by the groups, or for want of both by the sortable columns. */
void order_complete(struct query *query, struct node *node);
