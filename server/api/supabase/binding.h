/* A channel's `postgres_changes` bindings: what each asks for, as queries. No I/O. */
#pragma once

#include "api/message.h"
#include "cdc/capture.h"

struct binding {
    unsigned kinds;             /* a bit for each enum change_kind that it wants */
    const char *schema, *table; /* NULL matches any */
    const char *arguments;      /* the query string */

    /*
     * Of bindings that differ only in `kinds`, the first listens for them all, so that an event is
     * one message with all their ids: some clients would run a callback once for each message.
     */
    const struct binding *next_alike;
    bool is_repeat;
};

struct bindings {
    struct binding *items;
    size_t count;
};

/* Reads a join's `config`. */
MUST_CHECK bool bindings_parse(struct bindings *bindings, struct arena *arena, const json_t *config,
                               struct error *err);

static inline bool binding_is_wildcard(const struct binding *binding)
{
    return !binding->schema || !binding->table;
}

/* Whether a wildcard covers `table`: it leaves out what could never give that role an event. */
bool binding_covers(const struct binding *binding, const struct table *table, int role_index);

void binding_add_query(struct buf *query, const struct binding *binding, const char *schema,
                       const char *table);
