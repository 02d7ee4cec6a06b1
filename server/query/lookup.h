/*
 * Finding what a query names. A refusal suggests only what the role could have used, and a table
 * that is not listed is refused just as one that does not exist.
 */
#pragma once

#include "base/suggest.h"
#include "query/tree.h"

/* Sets the root's table from its name, which may be `schema.table` and may be quoted. */
MUST_CHECK bool lookup_root(struct query *query, const char *default_schema);

/* Takes `text` apart as lookup_root() does. `*schema` is left as it is if the text has none. */
MUST_CHECK bool lookup_split_name(struct query *query, const char *text, const char **schema,
                                  const char **name);

/* A hint that offers the nearest name, or `otherwise` if none came close. */
const char *lookup_hint(struct query *query, const struct suggestion *nearest,
                        const char *otherwise);

/* The function called `name` that takes a row of `table`, a listed one by preference; or NULL. */
const struct function *lookup_row_function(const struct query *query, const struct table *table,
                                           const char *name);

/* A stored column. */
MUST_CHECK const struct column *lookup_column(struct query *query, const struct table *table,
                                              const char *name);

/* Binds `field` to a stored or computed column of `owner` that the role may read. */
MUST_CHECK bool lookup_field(struct query *query, const struct node *owner, struct field *field);

/* These refuse the query unless the role may read what they are given. */
MUST_CHECK bool require_readable(struct query *query, const struct table *table,
                                 const struct column *column);
MUST_CHECK bool require_all_readable(struct query *query, const struct table *table,
                                     const struct column_list *columns);

MUST_CHECK bool require_callable(struct query *query, const struct function *function);

/* For a function of a row of `table`, which the query uses as its computed `what`. */
MUST_CHECK bool require_computable(struct query *query, const struct table *table,
                                   const struct function *function, const char *what);

bool column_list_has(const struct column_list *columns, const struct column *column);

bool table_has_policies_for(const struct table *table, int role_index);
/* False if there are none. */
bool may_read_columns(const struct query *query, const struct column_list *columns);
bool may_read_key(const struct query *query, const struct table *table);
bool may_read_whole_rows(const struct query *query, const struct table *table);
