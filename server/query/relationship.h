/* Which foreign keys or function an embedding follows. Tables that are not listed do not exist. */
#pragma once

#include "query/tree.h"

/* Sets the table and the relationship of `embed`, whose parent's table is known. */
MUST_CHECK bool relationship_find(struct query *query, struct node *embed);

/* The columns that a hop compares: in the table that it leaves, and in the one that it reaches. */
const struct column_list *hop_source_columns(const struct hop *hop);
const struct column_list *hop_target_columns(const struct hop *hop);
