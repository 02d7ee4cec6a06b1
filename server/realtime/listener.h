/*
 * A listener hears of each change to the rows of one table that match a filter, as Supabase's
 * `postgres_changes` promises. Unlike a subscription it has no result, so nothing can make up for a
 * change that it missed: it either gets every event or fails.
 *
 * Listeners with the same query and identity form a *group*, which is routed to as a view is. Each
 * changed key is read as the group twice, in this round's snapshot and in the previous one, so that
 * deletes and old values obey the filter and the policies too. The two rows make the event.
 *
 * Callbacks must not call back into the engine, and none runs inside a call by the protocol.
 */
#pragma once

#include "realtime/compiled_query.h"
#include "realtime/read/previous_snapshot.h"
#include "realtime/route/router.h"

struct listener;

/* Row events are re-read state: quick changes to one row may come as one. */
struct row_event {
    const struct table *table;
    const struct column_list *columns; /* of both rows */
    enum change_kind kind;             /* never CHANGE_EVERYTHING */
    const char *key;
    const char *row;     /* JSON; NULL for a delete */
    const char *old_row; /* JSON; NULL unless the listener could see it */
};

struct listener_events {
    /* Every later commit will come as row events. Again after each change of identity. */
    void (*listening)(void *context);
    void (*row_changed)(void *context, const struct row_event *event);
    /* Nothing follows this. The listener must still be freed. */
    void (*failed)(void *context, const struct error *err);
};

/* Set the first four members and `router.wants_deletes`, and zero the rest. */
struct listeners {
    struct agenda *agenda;
    struct query_cache *queries;
    const struct previous_snapshot *previous;
    struct scheduler *scheduler;

    struct router router;
    struct listener *admitting;
    struct listener_group *groups; /* by digest */
    struct listener_group *due;    /* those that a round has to read for */

    /* The running round's. */
    struct group_read *reads;
    size_t event_count; /* that it could come to */
    struct listener *next_listener;
    const struct row_versions *next_row;
};

/* For protocols */

/* Takes references to `identity` and `user`. NULL at one of the user's limits. */
MUST_CHECK struct listener *listener_new(struct listeners *listeners, const char *query,
                                         struct identity *identity, struct user *user,
                                         const struct listener_events *events, void *context,
                                         struct error *err);
void listener_free(struct listener *listener); /* accepts NULL */

/* No event is lost in the change. If it fails, at a limit of the new user, free the listener. */
MUST_CHECK bool listener_identify(struct listener *listener, struct identity *identity,
                                  struct user *user, struct error *err);

/* For the engine. A round calls the first five in order; false means that time ran out. */

void listeners_admit(struct listeners *listeners);
void listeners_begin_routing(struct listeners *listeners, const struct changeset *changeset);
bool listeners_route(struct listeners *listeners);

/* Queues reads on `now` and on the previous snapshot. They live in the changeset's arena. */
bool listeners_queue_reads(struct listeners *listeners, struct changeset *changeset,
                           struct reader *now);

/* Once the reads are done or have failed, and the previous snapshot has moved on. */
bool listeners_send(struct listeners *listeners);

/* Moves every group to its query under the new catalog. */
void listeners_renew_queries(struct listeners *listeners);

/* Has the next round fail the groups whose tables capture has lost. */
void listeners_recheck(struct listeners *listeners);
