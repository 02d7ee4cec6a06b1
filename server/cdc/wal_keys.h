/*
 * Turns pgoutput's messages into changed keys. Where a key is in doubt, or a transaction changes
 * too many rows of a table, the table changes wholly.
 */
#pragma once

#include "cdc/coverage.h"
#include "cdc/pgoutput.h"

struct wal_keys {
    struct backlog *backlog;
    uint64_t recent_transaction; /* any will do: the WAL leaves out the high half of their ids */

    struct wal_relation *relations;
    uint64_t transaction;

    /* Consecutive changes of one kind to one relation make one entry in the backlog. */
    struct wal_relation *run_relation;
    enum change_kind run_kind;
    struct key_list run;
};

/* Leaves it ready for another stream. */
void wal_keys_reset(struct wal_keys *keys);

void wal_keys_read(struct wal_keys *keys, const struct coverage *coverage,
                   const struct pgoutput_message *message);
