/* What a REST request asks for, once HTTP's headers have been read. A live query is a plain read.
 */
#pragma once

#include "base/text.h"

#include <stdbool.h>
#include <stddef.h>

/* ACTION_CALL may write. A call that may not, by its method or its function, is ACTION_READ. */
enum action { ACTION_READ, ACTION_INSERT, ACTION_UPDATE, ACTION_DELETE, ACTION_CALL };

/* What an insert does with a row that exists. */
enum resolution { RESOLUTION_FAIL, RESOLUTION_IGNORE, RESOLUTION_MERGE };

/* The last three are only for a function's single unnamed argument. */
enum media { MEDIA_JSON, MEDIA_CSV, MEDIA_FORM, MEDIA_TEXT, MEDIA_XML, MEDIA_BYTES };

enum { NO_MAX_AFFECTED = -1 };

#define CALL_PREFIX "rpc/"

struct request {
    enum action action;
    const char *schema; /* for a name that has none */
    const char *table;  /* or CALL_PREFIX and a function */
    const char *const *arguments;
    size_t argument_count;
    const char *body; /* NULL if the method takes none. JSON goes to PostgreSQL as it is. */
    size_t body_len;  /* only MEDIA_BYTES needs it: other bodies hold no NUL */
    enum media media;

    bool returns_rows;
    bool returns_key;
    bool singular; /* one object instead of an array */
    bool as_csv;
    bool strips_nulls;
    bool counts;
    bool defaults_missing; /* a column that a row lacks gets its default, not NULL */
    enum resolution resolution;
    bool is_put;                 /* an upsert of the one row that the filter names */
    long range_start, range_end; /* a read gives only rows in [start, end) */
    long max_affected;           /* by a write or a call */
};

static inline bool request_is_call(const struct request *request)
{
    return text_starts_with(request->table, CALL_PREFIX);
}

/* Whether a write must be undone if it meets too many rows, or too few. */
static inline bool request_demands_counts(const struct request *request)
{
    return request->singular || request->is_put || request->max_affected != NO_MAX_AFFECTED;
}
