/*
 * The dedicated LISTEN connection. It hears announcements, reads the side table and carries
 * watermarks. PostgreSQL delivers notifications in commit order, so once a watermark has come
 * back, so has everything that was committed before it was sent. One is sent every
 * two seconds, to find a link that has died silently.
 */
#pragma once

#include "cdc/probe.h"
#include "cdc/side_table.h"

struct listen_conn;

struct listen_conn_events {
    /* It listens: have `nonce` sent from another connection. */
    void (*connected)(void *context, const struct nonce *nonce);
    /* The nonce has come, so notifications do reach this connection. */
    void (*probed)(void *context);
    /* Answers listen_conn_start() and the latest listen_conn_mark(), and may come unasked. */
    void (*marked)(void *context);
    /* In wal mode, with each heartbeat: PostgreSQL does not take the stream for a standby. */
    void (*is_no_standby)(void *context);
    /* Call listen_conn_close(). */
    void (*lost)(void *context, const struct error *err);
    struct side_table_events heard; /* notifications come through these too */
};

/* While it is open, other instances know that `instance_id` is running. */
struct listen_conn *listen_conn_open(struct ev_loop *loop, const char *url, int instance_id,
                                     const struct listen_conn_events *events, void *context);
void listen_conn_close(struct listen_conn *listen_conn);

/* Call it once probed. It changes session settings, which a pooler would pass to others. */
void listen_conn_start(struct listen_conn *listen_conn, enum capture_mode mode);

/* Sends a watermark (*mark* in names), with a read of the side table. `marked` follows. */
void listen_conn_mark(struct listen_conn *listen_conn);

/*
 * Call it while a cut's snapshot is being taken on another connection. It sends the cheapest thing
 * that is likely to prove that all which the snapshot sees has been heard (horizon.h): nothing, a
 * read of the side table, or a watermark.
 */
void listen_conn_mark_ahead(struct listen_conn *listen_conn);

/* Whether `marked` is still to come. */
bool listen_conn_is_marking(const struct listen_conn *listen_conn);

/* Whether all that `snapshot` sees has been announced. Never at application level. */
bool listen_conn_has_heard(struct listen_conn *listen_conn, const struct snapshot *snapshot);

/* For other quick statements. It is closed with `listen_conn`. */
struct db_conn *listen_conn_db(const struct listen_conn *listen_conn);

/* Commits a WAL message and waits for the disk, so that the stream reaches all before it. */
void listen_conn_flush_wal(struct listen_conn *listen_conn);

/* Has `snapshot_taken` called soon. */
void listen_conn_take_snapshot(struct listen_conn *listen_conn);

/* Call it before closing for good, so that triggers need not wait for a deadline to go silent. */
void listen_conn_leave(struct listen_conn *listen_conn);
