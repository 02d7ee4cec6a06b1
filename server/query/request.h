/* What a REST request asks for, once HTTP's headers have been read. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum action { ACTION_READ, ACTION_INSERT, ACTION_UPDATE, ACTION_DELETE };

/* What an insert does with a row that exists. */
enum resolution { RESOLUTION_FAIL, RESOLUTION_IGNORE, RESOLUTION_MERGE };

struct request {
    enum action action;
    const char *schema; /* for a table's name that has none */
    const char *table;
    const char *const *arguments;
    size_t argument_count;
    const char *body; /* JSON, which goes to PostgreSQL as it is */

    bool returns_rows;
    bool returns_key;
    bool singular; /* one object instead of an array */
    bool strips_nulls;
    bool counts;
    bool defaults_missing; /* a column that a row lacks gets its default, not NULL */
    enum resolution resolution;
    long range_start, range_end; /* a read gives only rows in [start, end) */
};
