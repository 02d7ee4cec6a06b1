/*
 * Compares what one relation has installed with what it should have. Nothing here touches the
 * database: each repair appends the statements that close the gap, or none.
 */
#pragma once

#include "cdc/coverage.h"
#include "cdc/provision/inventory.h"

/* What another running instance relies on. */
struct claim {
    Oid relation;
    bool listed, triggered, published;
};

struct blueprint {
    const struct coverage *coverage;
    enum capture_mode mode;
    bool tidy;          /* also remove what no running instance needs */
    bool ends_fallback; /* also remove triggers that the WAL has made needless */
    VEC(struct claim) claims;

    struct buf functions; /* the names of those that exist, or will by the time they are needed */
    size_t triggers_dropped;
};

/* How this instance means to hear of writes to the relation. */
enum cover blueprint_wanted_cover(const struct blueprint *blueprint, const struct fitting *fitting);

/* Whether this instance lets the relation's keys go on the channel. */
bool blueprint_lists(const struct blueprint *blueprint, Oid relation);

/* Gives the relation's sources the cover that they have now. */
void blueprint_assess(const struct blueprint *blueprint, const struct fitting *fitting);

typedef void repair_fn(struct buf *sql, struct blueprint *blueprint, const struct fitting *fitting);
repair_fn repair_unpublish, repair_capture, repair_drop_triggers;
