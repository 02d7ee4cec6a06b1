/* From a query's text to its tree. Nothing here looks at the catalog. */
#pragma once

#include "query/request.h"
#include "query/scan.h"

/* Fills a read's table and arguments from a URL-encoded text: "todos?done=is.false". */
MUST_CHECK bool parse_url(struct query *query, const char *text, struct request *request);

/* Splits and decodes "a=1&b=2" into the request's arguments. */
MUST_CHECK bool parse_query_string(struct query *query, const char *text, struct request *request);

/* Refuses a table or an argument that is not UTF-8. Nothing may quote them before. */
MUST_CHECK bool parse_check_encoding(struct query *query, const struct request *request);

/* Sets `query->root`. `table` and `arguments` ("name=value") are already URL-decoded. */
MUST_CHECK bool query_parse(struct query *query, const char *table, const char *const *arguments,
                            size_t argument_count);

/* The grammar's larger parts, each in its own file. */

/* `id,name:title,author(name)` */
MUST_CHECK bool parse_select(struct scanner *in, struct node *node);

/* `not.eq.5`, for a condition whose field has been read. It runs to the end of the argument. */
MUST_CHECK bool parse_test(struct scanner *in, struct condition *test);

/* Whether `text` starts as a test does, with an operator and a dot. */
bool parse_sees_test(const char *text);

/* Moves past `or`, `not.and` or the like if `follower` comes after it, and notes which it was. */
bool parse_connective(struct scanner *in, char follower, struct condition *group);

/* `(a.eq.1,and(b.gt.2,c.is.null))` */
MUST_CHECK bool parse_group(struct scanner *in, struct condition *group);
