/* A cursor over one decoded argument of a query, and the pieces that all arguments share. */
#pragma once

#include "query/tree.h"

struct scanner {
    struct query *query;
    const char *argument; /* for error messages */
    const char *at;
    long depth;
};

#define SCAN_NEW(scanner, type) ARENA_NEW(&(scanner)->query->arena, type, 1)

void scan_spaces(struct scanner *in);

/* Moves past `text` if it comes next. */
bool scan_take(struct scanner *in, const char *text);

/* The same, in any letter case, unless a longer word comes next. */
bool scan_take_word(struct scanner *in, const char *word);

/* The same for punctuation, with the spaces around it. */
bool scan_take_mark(struct scanner *in, const char *mark);

/* Moves past `len` bytes and returns a copy of them. */
char *scan_copy(struct scanner *in, size_t len);

/* The text in double quotes that comes next, unescaped. NULL, without moving, if there is none. */
char *scan_quoted(struct scanner *in);

/* The rest of these refuse the query when they return false. */

bool scan_refuse(struct scanner *in, const char *expected);
MUST_CHECK bool scan_expect(struct scanner *in, const char *mark);
MUST_CHECK bool scan_end(struct scanner *in);
MUST_CHECK bool scan_name(struct scanner *in, const char **name);
MUST_CHECK bool scan_json_path(struct scanner *in, struct json_step **path);
MUST_CHECK bool scan_field(struct scanner *in, struct field *field);

/* Parentheses that nest, within the limit. */
MUST_CHECK bool scan_open(struct scanner *in);
MUST_CHECK bool scan_close(struct scanner *in);
