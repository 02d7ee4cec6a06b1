/*
 * Which transactions are known to have been heard in full, notifications and side table alike.
 *
 * Two things prove that. A watermark proves it of all that a snapshot saw before the watermark was
 * sent. And once a transaction's first notification has come, any read of the side table proves it:
 * PostgreSQL sends the rest of its notifications before the answer. That read takes no transaction
 * id and wakes no other listener, but says nothing of transactions that were silent.
 */
#pragma once

#include "db/snapshot.h"

/* A busier database needs a watermark for each cut anyway. */
enum { MAX_HEARD_TRANSACTIONS = 64 };

/* A zeroed one knows of nothing. */
struct horizon {
    struct snapshot complete; /* every transaction that it sees */
    struct heard_transaction {
        uint64_t xid;
        enum { HEARD_IN_PART, HEARD_BEING_CHECKED, HEARD_IN_FULL } state;
    } later[MAX_HEARD_TRANSACTIONS];
    size_t later_count;
};

void horizon_fini(struct horizon *horizon);

/* A notification has come from `xid`. */
void horizon_hear(struct horizon *horizon, uint64_t xid);

/* `xid` has ended, and wrote to no captured table: it was our own watermark. */
void horizon_dismiss(struct horizon *horizon, uint64_t xid);

/* Whether a read of the side table would prove anything new. */
bool horizon_wants_check(const struct horizon *horizon);

/* Call the first when such a read is sent, and the second when all that were sent are answered. */
void horizon_begin_check(struct horizon *horizon);
void horizon_end_check(struct horizon *horizon, const struct snapshot *read_in);

/* Whether every transaction that `snapshot` sees has been heard in full. */
bool horizon_covers(const struct horizon *horizon, const struct snapshot *snapshot);

/* That is known to be so. */
void horizon_advance(struct horizon *horizon, const struct snapshot *snapshot);
