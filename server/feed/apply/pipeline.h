/*
 * Sends statements without waiting for their answers, each prepared on first use. After one fails,
 * PostgreSQL skips all that follow it, a COMMIT too; the failure is reported by a later call.
 */
#pragma once

#include "base/vec.h"
#include "db/blocking.h"
#include "feed/position.h"

/* The event that a statement comes from. */
struct origin {
    size_t line; /* 0 if unknown */
    struct position position;
};

enum expectation {
    ANY_ROWS,
    ONE_ROW,           /* which is as an event left it */
    NO_OTHER_IDENTITY, /* no row: one would have another identity than the event gives it */
};

struct pipeline {
    PGconn *conn;
    struct origin origin; /* of what is sent next; after a failure, of what failed */
    VEC(struct sent {
        struct origin origin;
        enum expectation expectation;
    }) sent;
    size_t sent_bytes;
    struct prepared *prepared; /* by SQL */
};

MUST_CHECK bool pipeline_send(struct pipeline *pipeline, const char *sql, int param_count,
                              const char *const *params, enum expectation expectation,
                              struct error *err);

/* Waits for every answer. `conn` is then free for ordinary queries. */
MUST_CHECK bool pipeline_drain(struct pipeline *pipeline, struct error *err);

/* Puts the origin in front of the message. Returns false. */
bool pipeline_blame(const struct pipeline *pipeline, struct error *err);

void pipeline_fini(struct pipeline *pipeline);
