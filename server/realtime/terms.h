/* What a view's identity gives for the terms of its routes, and where that puts it in the index. */
#pragma once

#include "realtime/changeset.h"
#include "realtime/program.h"

/* A zeroed one is unknown: then every route holds. */
struct terms {
    bool known;
    struct term_token *tokens; /* sorted */
    size_t token_count;
    struct posting *postings; /* first in the hub's watchers, then in its awaiters */
    size_t watcher_count, posting_count;
};

/* Awaiters are posted under a facet's token, or under the table if any row of it may matter. */
static inline uint64_t table_hash(Oid table)
{
    return hash_bytes(&table, sizeof table);
}

static inline uint64_t token_hash(uint64_t table, uint64_t facet, uint64_t token)
{
    return table ^ facet ^ token;
}

/* Replaces the terms by the `rows` of the reach's `terms_sql`, or by unknown ones if NULL. */
void terms_set(struct terms *terms, struct hub *hub, struct view *view, const struct reach *reach,
               const PGresult *rows);
void terms_fini(struct terms *terms, struct hub *hub);

/* Whether a row with this image may matter. */
bool terms_admit(const struct terms *terms, const struct route *route, const struct image *image);

/* False if some watch must hear of every change to its table. */
bool terms_are_routed(const struct terms *terms, const struct reach *reach);
