/* What a view's identity gives for the terms of its routes, and where that puts it in the index. */
#pragma once

#include "realtime/changeset.h"
#include "realtime/program.h"

struct term_token {
    int term;
    uint64_t hash;
};

/* Collects the answers to a view's term statements. */
struct term_reading {
    int awaited;
    bool failed;
    VEC(struct term_token) tokens;
    struct identity *login; /* the login role with the view's claims, where a statement needs it */
};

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

/*
 * Queues the term statements as copies of `pattern`, a read as the view's identity that follows
 * another. Its `on_done` passes each answer to term_reading_add().
 */
void term_reading_queue(struct term_reading *reading, const struct reach *reach,
                        struct read pattern, struct reader *reader);

/* `rows` is NULL if the read failed. Returns whether it was the last. */
bool term_reading_add(struct term_reading *reading, const PGresult *rows);
void term_reading_fini(struct term_reading *reading);

/* Takes the reading's tokens, and posts `view` under them. */
void terms_set(struct terms *terms, struct hub *hub, struct view *view, const struct reach *reach,
               struct term_reading *reading);
void terms_fini(struct terms *terms, struct hub *hub);

/* Whether a row with this image may matter. */
bool terms_admit(const struct terms *terms, const struct route *route, const struct image *image);

/* False if some watch must hear of every change to its table. */
bool terms_are_routed(const struct terms *terms, const struct reach *reach);
