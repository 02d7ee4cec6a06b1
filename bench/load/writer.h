/*
 * An open-loop writer. Each write has a time at which it is due, whatever became of the earlier
 * ones, and its latency counts from then: a slow server cannot slow down the load that measures it.
 */
#pragma once

#include "link.h"

#include <libpq-fe.h>

enum { WRITER_CONNECTIONS = 16 };

struct writer_conn {
    struct watch watch;
    struct writer *writer;
    PGconn *conn;
    bool busy;
    uint32_t index; /* within the step, of the write that it runs */
};

struct writer {
    struct writer_conn conns[WRITER_CONNECTIONS];
    struct watch tick;
    int timer;

    uint32_t first_write, count, sent, committed; /* of this step */
    int64_t *due_us, *committed_us;
};

PGconn *writer_connect(const char *url);

/* `sql` takes the write's number as $1, an integer. Numbers start at 1. */
void writer_init(struct writer *writer, int poller, const char *url, const char *sql);

/* Plans `count` writes, numbered on from those sent so far. */
void writer_plan(struct writer *writer, int64_t start_us, double rate, uint32_t count);

/* Sends no more, and waits for the writes that are under way. */
void writer_stop(struct writer *writer, int poller);
