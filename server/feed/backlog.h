/* How much PostgreSQL keeps for consumers, for those who watch over it. Both calls block. */
#pragma once

#include "db/blocking.h"

struct backlog {
    int64_t lag_bytes; /* of WAL or journal that the consumer has not stored a position after */
    int64_t retained_bytes; /* that cannot be removed because of it */
};

/* Fails if there is no such consumer, or it has not started. */
MUST_CHECK bool backlog_measure(PGconn *db, const char *name, struct backlog *backlog,
                                struct error *err);

/* What was last reported. A zeroed one is nothing. */
struct backlog_report {
    int consumers;
    int64_t retained_bytes;
};

/* Warns of stopped consumers that hold WAL: when there are more of them, or it has doubled. */
MUST_CHECK bool backlog_report_stopped(PGconn *db, struct backlog_report *reported,
                                       struct error *err);
