/*
 * How instances find each other, whatever the transport. Each keeps a connection to the database
 * whose application_name holds its public key, and reads the others' from pg_stat_activity.
 * PostgreSQL thus vouches for the keys, and nothing is stored.
 */
#pragma once

#include "channels/cluster/cipher.h"
#include "channels/connector.h"

struct directory_events {
    /* Each instance that is running, this one too. */
    void (*found)(void *context, const struct public_key *key);
    /* A reading has ended. */
    void (*listed)(void *context);
};

/* Set the members up to `context`, and zero the rest. */
struct directory {
    struct connector *connector;
    const struct directory_events *events;
    void *context;

    ev_timer next_reading;
    ev_tstamp read_at;
    bool is_reading, is_outdated;
};

/* The name for the connector. The caller frees it. */
NEVER_NULL char *directory_connection_name(const struct public_key *key);

/* Starts the readings, whenever the connector has connected. */
void directory_start(struct directory *directory);

/* Whenever it has lost the connection, and at the end. */
void directory_stop(struct directory *directory);

/* Reads it soon: a packet claims to be from an instance that is not known. */
void directory_refresh(struct directory *directory);
