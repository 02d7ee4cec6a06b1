/*
 * Follows the schema. Event triggers need a superuser, so a thread compares the catalog's
 * fingerprint once a second, and loads a new catalog when it has moved.
 *
 * A catalog is of no use until the tables in it are captured. So the owner takes part in each poll
 * through hooks, on the same thread and connection, and announces the catalog when the poll ends.
 * One poll runs at a time, and the hooks are called in the order in which they are listed.
 */
#pragma once

#include "schema/catalog.h"

#include <ev.h>
#include <stdatomic.h>

struct schema_poller;

struct new_catalog {
    struct catalog *catalog; /* not shared yet; take a reference to keep it */
    bool differs;            /* from the last one that was prepared */
    bool is_outdated;        /* set it if preparing has changed the schema: the poll looks again */
};

struct schema_poller_hooks {
    /* On the loop. */
    void (*begin)(void *context);
    /* On the thread: whether to load a catalog although the schema has not moved. */
    bool (*wants_catalog)(void *context, PGconn *conn);
    /* On the thread. If it fails, the next poll loads the catalog again. */
    bool (*prepare)(void *context, PGconn *conn, struct new_catalog *loaded, struct error *err);
    /* On the thread, unless an earlier step failed. */
    bool (*finish)(void *context, PGconn *conn, struct error *err);
    /* On the loop. `err` is NULL if every step succeeded. */
    void (*end)(void *context, const struct error *err);
};

/* It starts at the first schema_poller_poll_now(). */
struct schema_poller *schema_poller_new(struct ev_loop *loop, const struct settings *settings,
                                        const struct schema_poller_hooks *hooks, void *context);

/* Ends a poll that is under way, without its `end`. */
void schema_poller_free(struct schema_poller *poller);

/* Has a poll begin now, or as soon as the one under way has ended. */
void schema_poller_poll_now(struct schema_poller *poller);

/* Gives up the connection, which may be half open after an outage. */
void schema_poller_reconnect(struct schema_poller *poller);

/* Set while the poller is being freed, for hooks that block on other connections. */
const atomic_bool *schema_poller_stopping(const struct schema_poller *poller);
