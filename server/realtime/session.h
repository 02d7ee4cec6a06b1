/*
 * One identity's subscriptions, shown together: whatever a session has been told up to an update
 * without `more` is the database at one snapshot, never older than the one before.
 *
 * Callbacks must not call back into the engine, and none runs inside session_free().
 */
#pragma once

#include "db/identity.h"
#include "realtime/hub.h"
#include "realtime/update.h"

struct session;

/* Row events are re-read state: quick changes to one row may come as one. */
struct row_event {
    const struct table *table;
    const struct column_list *columns; /* of both rows */
    enum change_kind kind;             /* never CHANGE_EVERYTHING */
    const char *key;
    const char *row;     /* JSON; NULL for a delete */
    const char *old_row; /* JSON; NULL unless the subscriber could see it */
};

struct session_events {
    /* `more`: the next update belongs to the same snapshot. */
    void (*updated)(void *context, const char *id, struct update *update, bool more);
    /* The subscription has ended. */
    void (*failed)(void *context, const char *id, const struct error *err, bool retry);
    /* Its updates have waited for seconds, behind a lock or a slow read; or they flow again. */
    void (*held)(void *context, bool is_held); /* may be NULL */
    /* Whether the client has yet to take much of what it was sent. Needed with `updated`. */
    bool (*is_backed_up)(void *context);
    void (*synced)(void *context, const char *id);
    /* Every later commit will come as row events. Again after each change of identity. */
    void (*listening)(void *context, const char *id);
    void (*row_changed)(void *context, const char *id, const struct row_event *event);
};

struct session *session_new(struct hub *hub, const struct session_events *events, void *context);
void session_free(struct session *session);

/* Subscriptions follow `identity`, of which it takes a reference. NULL fails them all. */
void session_identify(struct session *session, struct identity *identity);

/* The token expired: nothing more is delivered until session_identify(). */
void session_pause(struct session *session);

/*
 * Subscribes to a query's result, or to its rows' events; either replaces an `id` in use.
 * A refusal comes as `failed`, possibly before the call returns.
 */
void session_subscribe(struct session *session, const char *id, const char *query);
void session_listen(struct session *session, const char *id, const char *query);

void session_unsubscribe(struct session *session, const char *id);

/* `synced` follows once everything committed before this call has been delivered. */
void session_sync(struct session *session, const char *id);
