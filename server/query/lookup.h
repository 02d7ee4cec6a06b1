/*
 * Finding what a query names. A refusal suggests only what the role could have used, and a table
 * that is not listed is refused just as one that does not exist.
 */
#pragma once

#include "query/tree.h"

/* Sets the root's table from its name, which may be `schema.table` and may be quoted. */
MUST_CHECK bool lookup_root(struct query *query, const char *default_schema);

MUST_CHECK const struct column *lookup_column(struct query *query, const struct table *table,
                                              const char *name);

/* Binds `field` to a column of `owner` that the role may read. */
MUST_CHECK bool lookup_field(struct query *query, const struct node *owner, struct field *field);

/* These refuse the query unless the role may read what they are given. */
MUST_CHECK bool require_readable(struct query *query, const struct table *table,
                                 const struct column *column);
MUST_CHECK bool require_all_readable(struct query *query, const struct table *table,
                                     const struct column_list *columns);

bool column_list_has(const struct column_list *columns, const struct column *column);

bool table_has_policies_for(const struct table *table, int role_index);
bool may_read_key(const struct query *query, const struct table *table);
bool may_read_whole_rows(const struct query *query, const struct table *table);
