/*
 * The subscribers. Each assembles its result, and notes when it first sees each write's stamp.
 * A client is meant to see the writes whose number is `first`, modulo `stride`.
 */
#pragma once

#include "link.h"
#include "news.h"
#include "tally.h"

#include <libpq-fe.h>

struct client {
    struct link link;
    struct audience *audience;
    const json_t *plan; /* {"path","hello":[…],"claims","oracle","first","stride"} */
    uint32_t first, stride;
    bool upgraded, subscribed;
    VEC(struct entry) result;

    /* The writes of this step that it is meant to see: their first, and when each arrived. */
    uint32_t base;
    VEC(uint32_t) arrived_us; /* since the step's start; 0 until then */
};

struct audience {
    int poller;
    const json_t *plan;
    struct news_reader reader;
    bool removals; /* a write shows by its stamp leaving the result */
    struct client *clients;
    size_t count, subscribed;

    int64_t step_start_us;
    size_t waiting;  /* clients that have yet to see their last write of this step */
    size_t messages; /* in this step */
    size_t bytes;
};

/* Returns once every client has its first result. */
void audience_connect(struct audience *audience, int poller, const json_t *plan);

/* Starts a step of `count` writes, numbered from `first_write`. */
void audience_expect(struct audience *audience, int64_t start_us, uint32_t first_write,
                     uint32_t count);

void client_saw(struct client *client, uint32_t stamp, int64_t now_us);

/* `origin_us[i]` is when the clock starts for the step's write `i`. */
void audience_tally(const struct audience *audience, uint32_t first_write, const int64_t *origin_us,
                    struct tally *tally);

/* How many clients' results differ from PostgreSQL's answer after `patience_us`. */
size_t audience_check(struct audience *audience, PGconn *conn, int64_t patience_us);
