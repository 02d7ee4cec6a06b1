/* A table's name and columns at one time, ready to be spliced into events. */
#pragma once

#include "base/buf.h"
#include "base/json_span.h"
#include "base/vec.h"

struct shape_column {
    struct json_span name; /* as a JSON string */
    bool is_key;
    bool is_virtual; /* computed on reading: no trigger sees its value */
};

struct shape {
    uint64_t digest;    /* equal shapes have equal digests */
    struct buf source;  /* ,"source":{"schema":…,"table":… */
    char *columns_json; /* as in a schema event */
    VEC(struct shape_column) columns;
    size_t key_count;
    bool has_virtual;
};

void shape_init(struct shape *shape, const char *schema, const char *table,
                const char *columns_json);
void shape_fini(struct shape *shape);

/* NULL if there is none. */
const struct shape_column *shape_find(const struct shape *shape, struct json_span name);
