/* A change to a result, encoded once for all who subscribe to it. */
#pragma once

#include "base/buf.h"

#include <stdbool.h>

struct update {
    int refs;
    bool replaces; /* the whole result, or a patch */
    /* JSON members with no braces: "rows":[…], or "remove":[…] and "put":[…]. */
    struct buf members;
};

static inline struct update *update_new(bool replaces)
{
    struct update *update = mem_alloc(sizeof *update);
    *update = (struct update){.refs = 1, .replaces = replaces};
    return update;
}

static inline struct update *update_ref(struct update *update)
{
    update->refs++;
    return update;
}

/* Accepts NULL. */
static inline void update_unref(struct update *update)
{
    if (update && --update->refs == 0) {
        buf_fini(&update->members);
        free(update);
    }
}
