/* From a query's text to its tree. Nothing here looks at the catalog. */
#pragma once

#include "query/scan.h"

/* Sets `query->root`. `table` and `arguments` ("name=value") are already URL-decoded. */
MUST_CHECK bool query_parse(struct query *query, const char *table, const char *const *arguments,
                            size_t argument_count);

/* The same for a URL-encoded text: "todos?done=is.false". */
MUST_CHECK bool query_parse_text(struct query *query, const char *text);

/* The grammar's larger parts, each in its own file. */

/* `id,name:title,author(name)` */
MUST_CHECK bool parse_select(struct scanner *in, struct node *node);

/* `not.eq.5`, for a condition whose field has been read. It runs to the end of the argument. */
MUST_CHECK bool parse_test(struct scanner *in, struct condition *test);

/* Moves past `or`, `not.and` or the like if `follower` comes after it, and notes which it was. */
bool parse_connective(struct scanner *in, char follower, struct condition *group);

/* `(a.eq.1,and(b.gt.2,c.is.null))` */
MUST_CHECK bool parse_group(struct scanner *in, struct condition *group);
