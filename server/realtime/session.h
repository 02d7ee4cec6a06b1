/*
 * A session is one identity's subscriptions, shown together: whatever it has been told up to an
 * update without `more` is the database at one snapshot, never older than the one before.
 *
 * A subscription gets its view when the next round *admits* it, so that it starts at that round's
 * snapshot. Views stage its updates (delivery.h), and sessions_send() is the one place where they
 * reach the protocol.
 *
 * Callbacks must not call back into the engine, and none runs inside session_free().
 */
#pragma once

#include "realtime/view.h"

struct session;

struct session_events {
    /* `more`: the next update belongs to the same snapshot. */
    void (*updated)(void *context, const char *id, struct update *update, bool more);
    /* The subscription has ended. */
    void (*failed)(void *context, const char *id, const struct error *err, bool retry);
    /* Its updates have waited for seconds, behind a lock or a slow read; or they flow again. */
    void (*held)(void *context, bool is_held);
    /* Whether the client has yet to take much of what it was sent. */
    bool (*is_backed_up)(void *context);
    void (*synced)(void *context, const char *id);
};

/* Set the first three members and `due.agenda`, and zero the rest. */
struct sessions {
    struct views *views;
    struct query_cache *queries;
    struct users *users;

    struct due_list due;
    struct session *all;
    struct session *admitting; /* those with subscriptions that have no view yet */
    struct session *syncing;
    int64_t shed_us;
};

/* For protocols */

struct session *session_new(struct sessions *sessions, const struct session_events *events,
                            void *context);
void session_free(struct session *session);

/*
 * Subscriptions follow `identity`, and count towards the limits of `user`. It takes references to
 * both. A NULL `identity` fails them all.
 */
void session_identify(struct session *session, struct identity *identity, struct user *user);

/*
 * For a session of the shared user: `payer` is charged for each subscription's first read, which so
 * takes turns with other users'. Call it once, before subscribing. It takes a reference.
 */
void session_charge_first_reads(struct session *session, struct user *payer);

/* The token expired: nothing more is delivered until session_identify(). */
void session_pause(struct session *session);

/* Replaces an `id` in use. A refusal comes as `failed`, possibly before the call returns. */
void session_subscribe(struct session *session, const char *id, const char *query);

/* The same for a client that asks to be sent less. Takes the reference in `options`. */
void session_subscribe_with(struct session *session, const char *id, const char *query,
                            struct update_options options);
void session_unsubscribe(struct session *session, const char *id);

/* `synced` follows once everything committed before this call has been delivered. */
void session_sync(struct session *session, const char *id);

/* For the engine */

/* Gives subscriptions their views. What this turn has no time for waits for the next round. */
void sessions_admit(struct sessions *sessions);

/* A round has finished, so syncs may be answered even where nothing has changed. */
void sessions_release_syncs(struct sessions *sessions);

/* Tells clients of their failures, released updates and syncs. False if time ran out first. */
bool sessions_send(struct sessions *sessions);

/* Tells the sessions that have been behind for seconds. Call it now and then. */
void sessions_tell_held(struct sessions *sessions, int64_t now_us);

/* Past the limit on memory, the sessions that hold most lose their subscriptions. */
void sessions_shed_if_full(struct sessions *sessions);

bool session_is_backed_up(const struct delivery *delivery);
