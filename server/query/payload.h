/* Which columns a write's body sets. Its values are PostgreSQL's to parse, so they stay exact. */
#pragma once

#include "query/request.h"
#include "query/tree.h"

enum source {
    SOURCE_NONE, /* the write leaves the column alone */
    SOURCE_BODY,
    SOURCE_DEFAULT,
    SOURCE_BODY_OR_DEFAULT, /* it differs from row to row */
};

struct payload {
    const char *json;
    bool is_array;
    size_t row_count;
    enum source *sources; /* one for each of the table's columns */
};

/* The root's table must be known. */
MUST_CHECK bool payload_read(struct payload *payload, struct query *query,
                             const struct request *request);
