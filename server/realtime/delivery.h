/*
 * Sessions and their subscriptions, and the rule that makes a session show one snapshot.
 *
 * Updates are staged, each with its round. They go out together when none of the session's views
 * is behind. A session whose views are reloaded again and again would never get there, so it can
 * have a *target*: a round in whose snapshot all the views that are behind are being read. Once
 * those reads are in, everything up to that round goes out.
 */
#pragma once

#include "base/hash.h"
#include "realtime/engine.h"
#include "realtime/session.h"

struct subscription {
    struct session *session;
    const char *query;
    bool listens;

    bool needs_view;
    uint64_t asked_round;  /* the latest that had started then */
    uint64_t schema_check; /* to wait for before a second try at compiling; 0 before the first */

    struct view *view;
    struct subscription *prev, *next; /* among the view's */
    uint64_t fresh_from;              /* unless 0, it has nothing yet, and wants this round on */
    uint64_t reload_round;            /* of the reload in flight, or 0 */
    bool awaits_listening;
    bool has_worked;
    bool is_deferred; /* it waits for its first read, and the session does not wait for it */

    UT_hash_handle hh;
    char id[];
};

static inline size_t subscription_size(const char *id, const char *query)
{
    return sizeof(struct subscription) + strlen(id) + 1 + strlen(query) + 1;
}

struct staged {
    struct subscription *subscription;
    struct update *update;
    uint64_t round;
};

struct sync {
    char *id;
    uint64_t asked_round;
};

/* What the latest round that had keys for a session expected them to cost. */
struct keyed_share {
    uint64_t round;
    bool gives_way;
    int64_t others_us; /* of the views after the first, where it is known */
    int64_t admitted_us;
};

struct session {
    struct hub *hub;
    const struct session_events *events;
    void *context;
    struct identity *identity;
    bool paused;
    struct subscription *subscriptions;
    size_t query_bytes;

    int behind;    /* subscriptions whose view is not current, but for deferred ones */
    int reloading; /* of those, the ones being read */
    uint64_t target;
    int owed; /* reads that the target still waits for */
    VEC(struct staged) staged;
    size_t staged_bytes;
    bool overflowed; /* staged too much: it starts over with whole results */
    VEC(struct sync) syncs;
    int64_t held_since_us; /* 0 until that is noticed */
    bool knows_it_is_held;

    int64_t reloads_paid_us, keys_paid_us; /* its accounts: see share.c */
    struct keyed_share keyed;

    /* What the latest round that reloaded any of its views picked. */
    uint64_t picked_round;
    int picked, picked_unknown;
    int64_t picked_us;
    int cheap_first_reads; /* in a row */
    bool is_costly;        /* its latest first read was slow, so the next may be too */

    struct session *prev, *next;
    struct session *admitting_prev, *admitting_next;
    struct session *syncing_prev, *syncing_next;
};

/* Takes a reference to `update`. */
void delivery_stage(struct subscription *subscription, struct update *update, uint64_t round);
void delivery_unstage(struct subscription *subscription);

/* Sends what can be sent. */
void delivery_try(struct session *session);

/* Call now and then while one of its views is far behind: it is told when that has gone on long. */
void delivery_note_held(struct session *session, int64_t now_us);

/* For one that has shown nothing yet, and whose view waits for a reload. */
void delivery_defer(struct subscription *subscription);

void delivery_reload_started(struct subscription *subscription, uint64_t round);
/* Sets the target if the round's reloads cover all that is behind. */
void delivery_aim(struct session *session, uint64_t round);
/* `in_order`: the view now is at the reload's round, or the subscription is gone. */
void delivery_reload_ended(struct subscription *subscription, bool in_order);

void delivery_add_sync(struct session *session, const char *id);
void delivery_drop_syncs(struct session *session);

/* Has the next round give it a view. */
void delivery_want_view(struct subscription *subscription);
void delivery_leave_admission(struct session *session);
