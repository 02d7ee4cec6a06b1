/*
 * Compares what one relation has installed with what it should have. Nothing here touches the
 * database: each repair appends the statements that close the gap, or none.
 */
#pragma once

#include "cdc/coverage.h"
#include "cdc/provision/inventory.h"

/* What another running instance relies on. */
struct reservation {
    Oid relation;
    bool listed, triggered, published;
};

struct repair_plan {
    const struct coverage *coverage;
    enum capture_mode mode;
    bool tidy;          /* also remove what no running instance needs */
    bool ends_fallback; /* also remove triggers that the WAL has made needless */
    VEC(struct reservation) reservations;

    struct buf functions; /* the names of those that exist, or will by the time they are needed */
    size_t triggers_dropped;
};

/* How this instance means to hear of writes to the relation. */
enum cover repair_plan_wanted_cover(const struct repair_plan *plan,
                                    const struct installed *installed);

/* Whether this instance lets the relation's keys go on the channel. */
bool repair_plan_lists(const struct repair_plan *plan, Oid relation);

/* Gives the relation's entries the cover that they have now. */
void repair_plan_assess(const struct repair_plan *plan, const struct installed *installed);

typedef void repair_fn(struct buf *sql, struct repair_plan *plan,
                       const struct installed *installed);
repair_fn repair_unpublish, repair_capture, repair_drop_triggers;
