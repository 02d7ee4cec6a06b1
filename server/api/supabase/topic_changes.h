/*
 * The part of a channel that delivers `postgres_changes`: one listener for each binding and table.
 */
#pragma once

#include "api/supabase/binding.h"
#include "api/supabase/peer.h"

struct topic_changes;

/* They come from the engine, and must not call it. */
struct topic_changes_events {
    /* Every listener hears commits. Again after each change of identity. */
    void (*listening)(struct topic_changes *changes);
    void (*failed)(struct topic_changes *changes, const struct error *err);
};

/* Set the members up to `events`, and zero the rest. */
struct topic_changes {
    struct peer *peer;
    const struct phoenix_address *address; /* of the join */
    const struct topic_changes_events *events;

    struct bindings bindings;

    /* Private. */
    char *join_response; /* until it is sent */
    bool delivers;
    struct topic_listener *listeners; /* NULL until it is started */
    long first_binding_id;
    int role_index;
    bool api_capture;
    uint64_t tables_digest;
    long counted; /* towards the socket's limit */
    size_t filter_bytes;
    long listener_count;
    long silent_count; /* of listeners that do not hear commits yet */
};

/* Reads the join's `config`. The bindings live in `arena`. */
MUST_CHECK bool topic_changes_configure(struct topic_changes *changes, const json_t *config,
                                        struct arena *arena, struct error *err);

/* Checks the limits, and counts towards them. The server must be live. */
MUST_CHECK bool topic_changes_reserve(struct topic_changes *changes,
                                      const struct identity *identity, struct error *err);

/* These call the engine. An event may come before they return. */
void topic_changes_start(struct topic_changes *changes, struct identity *identity);
void topic_changes_identify(struct topic_changes *changes, struct identity *identity);

/* Fails if the server's latest status or catalog would leave a started one short of events. */
MUST_CHECK bool topic_changes_check(struct topic_changes *changes, struct error *err);

/* Answers the join, with a warning if only the REST API's writes are seen. Events follow. */
void topic_changes_confirm(struct topic_changes *changes);

/* Gives up its part of the socket's limits. It does not call the engine, as the next does. */
void topic_changes_stop(struct topic_changes *changes);
void topic_changes_fini(struct topic_changes *changes);
