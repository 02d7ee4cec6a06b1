/*
 * Capture's blocking work, which runs as part of each schema poll (schema/poller.h).
 *
 * For each new catalog it installs what is missing (provision/), and works out the coverage. Where
 * a trigger was absent for however short a time, it reports the table as invalid, along with every
 * transaction that is still writing to it. It also prunes the side table, and runs the tasks that
 * the loop has asked for.
 */
#pragma once

#include "cdc/coverage.h"
#include "cdc/probe.h"
#include "query/reach.h"

#include <ev.h>

struct maintenance;

enum maintenance_task {
    TASK_REPORT = 1 << 0,       /* nothing, but someone waits for a poll to end */
    TASK_PROVISION = 1 << 1,    /* although the schema has not moved */
    TASK_PROBE = 1 << 2,        /* send a nonce to the listening connection */
    TASK_FIND_WRITERS = 1 << 3, /* invalidate what any open transaction has written */
};

/* Changes to `table` may have gone unheard: `transaction`'s, or with 0 any up to now. */
struct invalidation {
    Oid table;
    uint64_t transaction;
};

struct maintenance_report {
    unsigned tasks;            /* that are done. After a failure they are all tried again. */
    struct coverage *coverage; /* if it is news, even if the poll failed later */
    VEC(struct invalidation) invalidations;
};

/* Runs on the loop after each poll. `err` is NULL if it succeeded. */
typedef void maintenance_report_fn(void *context, const struct maintenance_report *report,
                                   const struct error *err);

struct maintenance *maintenance_new(struct ev_loop *loop, const struct settings *settings,
                                    int instance_id, maintenance_report_fn *on_report,
                                    void *context);
void maintenance_free(struct maintenance *maintenance);

/* The tasks go with a poll that begins after this call. */
void maintenance_ask(struct maintenance *maintenance, unsigned tasks);
void maintenance_ask_probe(struct maintenance *maintenance, const struct nonce *nonce);

/* Every later catalog knows of `read`. */
void maintenance_learn(struct maintenance *maintenance, struct hidden_read read);

/* The listening connection is lost, and the tasks that served it are void. */
void maintenance_reset(struct maintenance *maintenance);

/* What became of asking for a replication slot: NULL, or why it was refused. */
void maintenance_note_wal(struct maintenance *maintenance, const struct error *refusal);
