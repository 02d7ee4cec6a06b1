/* One round's changes, by table and key, with what has been found out about each changed row. */
#pragma once

#include "base/hash.h"
#include "realtime/engine.h"

enum moment { BEFORE, NOW, MOMENT_COUNT };

struct facet_token {
    uint64_t facet, token; /* hashes */
};

/* A changed row at one moment. */
struct image {
    enum { ROW_UNKNOWN, ROW_ABSENT, ROW_PRESENT } presence;
    struct facet_token *tokens; /* none for a facet that is NULL, several for a list */
    size_t token_count;
    const char *address; /* its ctid, which holds only in that snapshot */
};

struct changed_key {
    const char *text;
    uint64_t hash;
    uint64_t round;
    unsigned kinds; /* a bit for each enum change_kind; none if only embedded rows changed */
    uint64_t links; /* a bit for each link that led here: see link_bit() */
    bool needs_locating;
    struct image images[MOMENT_COUNT];
    UT_hash_handle hh;
};

struct changed_table {
    Oid oid;
    bool everything;
    bool links_unknown; /* it is not known which rows embed the changed ones */
    bool has_past;      /* some program asked for old rows */
    struct changed_key *keys;
    UT_hash_handle hh;
};

struct changeset {
    struct changeset *prev, *next;
    uint64_t round;
    bool everything;
    struct changed_table *tables;
    int64_t first_heard_us;
    struct arena arena;
};

static inline uint64_t link_bit(uint64_t link_hash)
{
    return (uint64_t)1 << (link_hash % 64);
}

/* Takes `changes`, and keeps those to tables that some program watches. */
struct changeset *changeset_new(const struct hub *hub, uint64_t round, struct change *changes);
void changeset_free(struct changeset *changeset);

bool changeset_is_empty(const struct changeset *changeset);
size_t changeset_key_count(const struct changeset *changeset);

struct changed_table *changeset_find(const struct changeset *changeset, Oid table);

/* These find or add. */
struct changed_table *changeset_table(struct changeset *changeset, Oid oid);
struct changed_key *changeset_key(struct changeset *changeset, struct changed_table *table,
                                  const char *text);

/* Forgets the table's keys in favour of "everything". */
void changed_table_give_up(struct changed_table *table);
