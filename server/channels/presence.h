/*
 * Who is in one room. It does no I/O.
 *
 * Each entry has one owner, the instance that its client is connected to, so versions of an entry
 * never conflict and the latest simply wins.
 *
 * Changes gather until presence_commit(), which turns them into one diff. Members know only what
 * has been committed: one who arrives gets that state, and every later diff.
 */
#pragma once

#include "base/vec.h"

#include <stdbool.h>
#include <stdint.h>

struct presence_id {
    uint64_t instance, number;
};

struct presence_entry {
    struct presence_id id;
    uint64_t version;  /* no two of an instance's entries or versions have the same */
    const char *key;   /* the client's own choice, the same in every version */
    const char *sub;   /* from its verified token; may be NULL */
    const char *state; /* a JSON object */
};

/* One side is NULL for an entry that came or went. */
struct presence_change {
    const struct presence_entry *before, *after;
    size_t index; /* of `after` among the committed entries, which are in order of arrival */
};

/* In order of `index`. */
typedef VEC(struct presence_change) presence_changes;

/* A zeroed one is empty. */
struct presence {
    struct presence_slot *slots;
    size_t count, bytes;           /* of the latest versions, committed or not */
    struct presence_slot *changed; /* since they were committed, oldest first */
};

void presence_fini(struct presence *presence);

/* Copies `entry`, unless that version is there already. */
void presence_put(struct presence *presence, const struct presence_entry *entry);
void presence_remove(struct presence *presence, struct presence_id id);

/* Removes an instance's entries. Those that are put back before the commit cause no change. */
void presence_remove_instance(struct presence *presence, uint64_t instance);

/* The latest version, or NULL. */
const struct presence_entry *presence_find(const struct presence *presence, struct presence_id id);

/* Appends the latest versions of an instance's entries, as if they had just come. */
void presence_list_instance(const struct presence *presence, uint64_t instance,
                            presence_changes *entries);

/* Appends the committed entries, as if they had just come. */
void presence_list(const struct presence *presence, presence_changes *entries);

/* About what an entry takes in a message. */
size_t presence_entry_bytes(const struct presence_entry *entry);

/*
 * Commits every removal, and the oldest other changes until they pass `max_bytes`. Calls `on_diff`,
 * which must not change `presence`, if anything then differs.
 */
void presence_commit(struct presence *presence, size_t max_bytes,
                     void (*on_diff)(void *context, const presence_changes *diff), void *context);
