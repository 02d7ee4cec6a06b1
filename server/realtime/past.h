/*
 * The database as the previous round saw it, kept open on a connection of its own. Capture gives
 * only keys, so this is where a deleted row, or the old values of a changed one, can be read.
 * It holds no table lock between rounds, and is renewed often enough not to hinder vacuum.
 */
#pragma once

#include "base/settings.h"
#include "db/pool.h"
#include "realtime/reader.h"

/* One connection for the past, one for the round, and one for everything else. */
enum { PAST_POOL_SIZE = 3 };

struct past {
    struct ev_loop *loop;
    struct db_pool *pool;
    const struct settings *settings;

    struct reader *reader; /* NULL when there is no past */
    int64_t renewed_us;

    struct db_conn *conn;
    char snapshot[64];
    ev_timer impatience;
    int64_t possible_from_us;
    db_done_fn *on_renewed;
    void *context;
};

void past_init(struct past *past, struct ev_loop *loop, struct db_pool *pool,
               const struct settings *settings);

/* False if the pool, ours or a pooler's, is too small. */
bool past_is_possible(const struct past *past);

bool past_is_old(const struct past *past);

/* Moves on to an exported snapshot, whose transaction must stay open until `on_renewed`. */
void past_renew(struct past *past, const char *snapshot, db_done_fn *on_renewed, void *context);

/* Not while it is being read or renewed. */
void past_drop(struct past *past);
