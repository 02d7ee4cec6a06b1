/* For each table, what the programs in use need a round to find out about its changed rows. */
#pragma once

#include "base/hash.h"
#include "query/reach.h"
#include "realtime/reader.h"

/* A facet, or a link to the rows that embed this table's. */
struct probe {
    uint64_t hash; /* of `sql` */
    char *sql;
    int refs;

    /* Only for a link. */
    Oid root;
    int selecting_refs; /* from programs whose root rows must be routed by their facets */
    struct storage storage;
    bool too_slow;

    UT_hash_handle hh;
};

struct tap {
    Oid table;
    int refs;
    int past_refs;     /* from programs that need old rows, or need the past to keep up with it */
    int listener_refs; /* from programs that need every key, however many */
    struct probe *facets, *links;
    UT_hash_handle hh;
};

/* A program's claim on the taps of all that it watches. */
struct tap_claim {
    const struct plan *plan;
    const struct reach *reach;
    struct storage storage;
    bool listens;
};

/* Returns whether a table needs the past that did not before. */
bool taps_claim(struct tap **taps, const struct tap_claim *claim);
void taps_release(struct tap **taps, const struct tap_claim *claim);

struct tap *taps_find(struct tap *taps, Oid table);
struct probe *probes_find(struct probe *probes, uint64_t hash);
bool taps_need_past(const struct tap *taps);
