/*
 * A query compiled for a role, and the cache through which all of that role's identities share it.
 *
 * The cache compiles against one catalog, which stays the same throughout a round. When a newer one
 * comes, the queries in use are compiled again between two rounds, over as many turns of the loop
 * as that takes. Then views and listeners move to the new queries.
 */
#pragma once

#include "realtime/agenda.h"
#include "realtime/route/changeset.h"
#include "realtime/user.h"

struct compiled_query {
    int refs;
    struct query_cache *cache;
    uint64_t digest; /* of the role, the text and `is_for_listeners` */
    const char *text;
    bool is_for_listeners;

    struct plan *plan;
    const struct reach *reach;
    struct storage storage;
    bool prunes;      /* see struct read */
    uint64_t meaning; /* the same under two catalogs if the query gives the same answers in both */
    uint64_t shape;   /* the same for queries that differ only in their values */

    /* The cache's own. */
    struct user *payer; /* who first asked for it */
    size_t bytes;
    struct compiled_query *successor; /* under the newer catalog; kept until its users have moved */
    struct compiled_query **table;    /* that it is in, or NULL */
    UT_hash_handle hh;
};

struct query_cache {
    const struct settings *settings;
    struct agenda *agenda;
    struct capture *capture;

    struct catalog *catalog, *newest_catalog;
    struct compiled_query *queries;
    struct compiled_query *outdated; /* wait to be compiled against `catalog` */

    struct watched_table *watched;
    bool wants_more_old_rows; /* of a table that the previous snapshot has not kept up with */
};

void query_cache_fini(struct query_cache *cache);

/* Takes a reference. It is not used before query_cache_adopt_newest(). */
void query_cache_offer(struct query_cache *cache, struct catalog *catalog);

/* Moves to the newest catalog. Call query_cache_recompile_one() until none is `outdated`. */
void query_cache_adopt_newest(struct query_cache *cache);
void query_cache_recompile_one(struct query_cache *cache);

/* A client's query, as it waits to be compiled. */
struct query_request {
    const char *text;
    bool is_for_listeners;
    int role_index;
    struct user *user;
    /*
     * A table or a grant may be newer than the catalog, so such a refusal is first tried again
     * after a schema check, which is noted here. It starts as 0. NULL refuses at once.
     */
    uint64_t *schema_check;
};

enum compile_outcome { COMPILE_DONE, COMPILE_REFUSED, COMPILE_LATER };

/* Gives a reference in `query`, or fills `err`. After COMPILE_LATER, a round is coming. */
MUST_CHECK enum compile_outcome query_cache_get(struct query_cache *cache,
                                                const struct query_request *request,
                                                struct compiled_query **query, struct error *err);

/* The same query under the cache's catalog: a reference, or NULL and `err`. */
MUST_CHECK struct compiled_query *compiled_query_renew(const struct compiled_query *query,
                                                       struct error *err);

struct compiled_query *compiled_query_ref(struct compiled_query *query);
void compiled_query_unref(struct compiled_query *query);

/* How often to read the result again though no change was captured; 0 for never. */
int64_t compiled_query_recheck_us(const struct compiled_query *query);

/* Whether capture sees the writes to every table that it depends on. */
bool compiled_query_is_covered(const struct compiled_query *query);

/*
 * A query and the identity that it is read as. Clients share reads if, and only if, they have equal
 * ones. This is the only place where that is decided.
 */
struct query_as {
    struct compiled_query *query;
    struct identity *identity;
    uint64_t digest;
    bool is_narrowed; /* see struct read */
    bool is_widened;  /* it comes from query_as_whole() */
};

/* Takes references. It leaves out the claims, headers and cookies that the query cannot read. */
struct query_as query_as_for(struct compiled_query *query, struct identity *client);

/* The same with all of them, which suit any rules. */
struct query_as query_as_whole(struct compiled_query *query, struct identity *client);
void query_as_fini(struct query_as *as);

/* Who shares reads is too grave to rest on the digest, so this compares the texts. */
bool query_as_equals(const struct query_as *a, const struct query_as *b);

/* For one query under two catalogs: whether each client is read as the same identity in both. */
bool compiled_queries_share_alike(const struct compiled_query *a, const struct compiled_query *b);

/* A read that still lacks its statement. */
struct read query_as_read(const struct query_as *as);

/* The read of some keys, at a moment of the changeset's round. It lives in the changeset's arena.
 */
struct read query_as_keyed_read(const struct query_as *as, struct changeset *changeset,
                                enum moment moment, const struct changed_key *const *keys,
                                size_t key_count);
