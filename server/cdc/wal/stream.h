/*
 * Streams publication rowcast_live through a temporary slot, which goes with the connection.
 * After a loss nothing is replayed, everything is read again.
 */
#pragma once

#include "base/error.h"

#include <ev.h>
#include <stdint.h>

struct wal_stream;

/* Only `lost` may close the stream. */
struct wal_events {
    /* Every commit from now on will arrive. */
    void (*streaming)(void *context);
    /* One message of pgoutput. If it is a commit, set `position` to its end. */
    bool (*received)(void *context, const char *data, size_t len, uint64_t *position,
                     struct error *err);
    /* wal_stream_position() may have moved. */
    void (*advanced)(void *context);
    /* `refused`: the database will not give a slot. Call wal_stream_close(). */
    void (*lost)(void *context, const struct error *err, bool refused);
};

struct wal_stream *wal_stream_open(struct ev_loop *loop, const char *url,
                                   const struct wal_events *events, void *context);
void wal_stream_close(struct wal_stream *stream);

/* Lets PostgreSQL discard what had arrived at the previous call. See replication.h for why. */
void wal_stream_confirm(struct wal_stream *stream);

/* Every commit before this position has been received. */
uint64_t wal_stream_position(const struct wal_stream *stream);
