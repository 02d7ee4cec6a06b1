/*
 * Turns pgoutput's messages into changed keys, and adds a transaction's to the backlog when it
 * commits. Where a key is in doubt, or a transaction changes too many rows of a table, the table
 * changes wholly.
 *
 * Large transactions are streamed in pieces while they still run (protocol version 2), so little
 * is left to decode once they commit.
 */
#pragma once

#include "cdc/coverage.h"

struct wal_keys {
    struct backlog *backlog;
    uint64_t recent_transaction; /* any will do: the WAL leaves out the high half of their ids */

    struct wal_relation *relations;
    VEC(struct wal_write *) writes; /* one for each open transaction and table */
    size_t key_bytes;

    uint32_t xid; /* of the transaction that is being sent */
    bool in_piece;
    struct buf unwrapped;
};

/* Leaves it ready for another stream. */
void wal_keys_reset(struct wal_keys *keys);

/* After a commit, sets `position` to where it ends. */
MUST_CHECK bool wal_keys_read(struct wal_keys *keys, const struct coverage *coverage,
                              const char *data, size_t len, uint64_t *position, struct error *err);

/* Whether the stream is in the middle of a transaction with too many rows to list. */
bool wal_keys_in_bulk(const struct wal_keys *keys);
