/*
 * What HTTP connections and websockets have in common: a place in the server's list, a deadline,
 * and a share of the memory for bytes in transit. Private to this folder.
 *
 * Each kind embeds a struct connection, and these rules hold for both:
 *
 * 1. Output is queued, and flushed after the turn's other callbacks. A socket thus costs one write
 *    a turn, however many messages it got. When thousands have output at once, as after a ping or
 *    a new status, those that the turn has no time for wait for the next.
 * 2. A connection is freed only by a callback that comes straight from the loop, never while a
 *    handler or the engine is on the stack. Elsewhere it is doomed, and the flush frees it.
 * 3. The set's `held_bytes` is the sum of its connections'. When it passes
 *    ROWCAST_MAX_TOTAL_QUEUE_BYTES, the worst holders are evicted at once.
 */
#pragma once

#include "base/settings.h"

#include <ev.h>

struct connection;

struct connection_kind {
    void (*flush)(struct connection *connection);
    /* Twice a second, unless it is doomed. May be NULL. */
    void (*sweep)(struct connection *connection);
    /* Lets go of what it holds, and closes. `setting` names the limit that was passed. */
    void (*evict)(struct connection *connection, const char *setting);
    /* The server is stopping: close when that loses nothing. */
    void (*drain)(struct connection *connection);
    /* Calls connection_fini(). */
    void (*free)(struct connection *connection);
};

struct connection_set {
    struct ev_loop *loop;
    const struct settings *settings;
    struct connection *list;
    long descriptors, max_descriptors;
    long max_sockets; /* that the descriptors leave room for */
    size_t held_bytes;
    struct connection *flushing; /* in order */
    ev_timer sweep, flush;
    bool draining, evicting;
};

struct connection {
    struct connection_set *set;
    const struct connection_kind *kind;
    int descriptors;
    bool admin; /* it counts towards no limit on clients, and is not in their metric */
    bool doomed;
    size_t held_bytes;
    ev_tstamp moved_at; /* when the client last took bytes, or had none to take */
    ev_tstamp deadline; /* it is dropped then; 0 for none */
    struct connection *prev, *next;
    struct connection *prev_flushing, *next_flushing;
};

/* Also sets the process's limit of open files. */
void connection_set_init(struct connection_set *set, struct ev_loop *loop,
                         const struct settings *settings);

/* Frees every connection. */
void connection_set_fini(struct connection_set *set);

/* Asks every connection to end, and breaks the loop once they all have. */
void connection_set_drain(struct connection_set *set);

/* How many descriptors a websocket takes. websocket.h says why TLS needs more. */
static inline int descriptors_per_socket(bool has_tls)
{
    return has_tls ? 3 : 1;
}

/* The caller has set the members up to `admin`, and zeroed the rest. */
void connection_init(struct connection *connection);
void connection_fini(struct connection *connection);

static inline ev_tstamp connection_now(const struct connection *connection)
{
    return ev_now(connection->set->loop);
}

void connection_flush_soon(struct connection *connection);

/* Dooms it: it is closed by the next flush, with nothing more written. */
void connection_drop_soon(struct connection *connection);

/* Records how many bytes it holds now. If that is more than before, any connection may be evicted.
 */
void connection_hold(struct connection *connection, size_t bytes);
