/*
 * Carries out repairs, each in a transaction of its own that waits only briefly for its table: the
 * application's writes queue behind that wait. A relation that needs nothing is not locked. Blocks.
 */
#pragma once

#include "cdc/provision/repair.h"

/* A repair that failed. Unless a right is missing, a later try may work. */
struct failed_repair {
    Oid relation;
    bool owned; /* by the login */
    struct error why;
};

struct installer {
    PGconn *conn;
    struct repair_plan plan;
    long lock_timeout_ms;

    struct inventory inventory; /* as installer_inspect() found it */
    size_t triggers_dropped, functions_dropped;
    VEC(struct failed_repair) failures;
};

void installer_fini(struct installer *installer);

/* An array literal of the oids of the relations to be captured. The caller frees it. */
struct buf installer_relations(const struct installer *installer);

/* Reads what is installed, and gives each entry its cover. */
MUST_CHECK bool installer_inspect(struct installer *installer, struct error *err);

/* Tells the other instances what this one relies on, and learns the same of them. */
MUST_CHECK bool installer_reserve(struct installer *installer, int instance_id, struct error *err);

/* Fails only if the database is lost. */
MUST_CHECK bool installer_repair(struct installer *installer, repair_fn *repair, struct error *err);

/* Drops the capture functions that no trigger uses. */
MUST_CHECK bool installer_drop_functions(struct installer *installer, struct error *err);

/* Runs `sql` in a transaction under the provisioning lock. */
MUST_CHECK bool installer_run(struct installer *installer, const char *sql, struct error *err);
