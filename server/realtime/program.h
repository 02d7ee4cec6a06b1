/* A query compiled for a role, shared by the views of all that role's identities. */
#pragma once

#include "realtime/engine.h"
#include "realtime/tap.h"

struct program {
    int refs;
    uint64_t digest; /* of the role, the query and its use */
    const char *query;
    bool listens; /* for row events, not for a result */

    struct plan *plan;
    const struct reach *reach;
    struct storage storage;
    /* The same under two catalogs if the program gives the same answers under both. */
    uint64_t meaning;

    size_t held_bytes;
    bool is_cached;
    UT_hash_handle hh;
};

/* Returns a reference. */
MUST_CHECK struct program *program_get(struct hub *hub, int role_index, const char *query,
                                       bool listens, struct error *err);
struct program *program_ref(struct program *program);
void program_unref(struct hub *hub, struct program *program);

/* Later calls compile anew, against the hub's catalog. Programs in use live on. */
void programs_forget(struct hub *hub);

/* How often to read the result again though no change was captured; 0 for never. */
int64_t program_recheck_us(const struct hub *hub, const struct program *program);

/* Whether capture sees the writes to every table that it depends on. */
bool program_is_covered(const struct hub *hub, const struct program *program);
