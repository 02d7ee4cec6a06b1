/*
 * The state that the engine's parts share. A change goes through them in this order:
 *
 *   round.c      takes a cut of captured changes in one snapshot, and drives the rest
 *   locate.c     reads, as the login role, what the changed rows hold in their facets
 *   router.c     finds the views that each change may concern
 *   reread.c     reads the changed keys as those views' identities (row_events.c for listeners)
 *   choice.c     picks among the views for which keys are not enough, fairly (share.c)
 *   reload.c     reads their whole results, beside the next rounds if need be
 *   view.c       turns each read into a patch (draft.c, edition.c, result.c)
 *   delivery.c   holds a session's patches until they add up to one snapshot
 */
#pragma once

#include "base/metrics.h"
#include "base/worker.h"
#include "realtime/hub.h"
#include "realtime/past.h"
#include "realtime/postings.h"

enum view_state {
    VIEW_CURRENT,     /* its result is that of the latest round */
    VIEW_KEYED,       /* this round reads its changed keys */
    VIEW_URGENT,      /* waits for a reload that was meant for it */
    VIEW_BULK,        /* waits for its first read, or for a reload along with many others */
    VIEW_SLOW,        /* waits for a reload that will take long */
    VIEW_RELOADING,   /* is being read in the snapshot of `read_round` */
    VIEW_CATCHING_UP, /* was reloaded; the next round routes what it missed meanwhile */
    VIEW_PARKED,      /* waits for a lock to go, or for the schema to be checked */
    VIEW_ENDED,       /* waits to be freed */
    VIEW_STATE_COUNT
};

/* When sessions were last read for, within their shares. */
struct demand {
    const struct session *session; /* the latest, which may be gone; NULL for a shared view */
    int64_t latest_us, others_us;
};

struct hub {
    struct ev_loop *loop;
    const struct settings *settings;
    struct db_pool *pool;
    struct capture *capture;
    const struct hub_events *events;
    void *context;
    ev_idle wake; /* never started, only fed */
    ev_timer tick;
    bool stopped;

    /* A round keeps its catalog, so a newer one waits for the round to end. */
    struct catalog *catalog, *newest_catalog;
    uint64_t schema_checks_done, schema_checks_wanted;
    bool checking_schema, unpark_is_due;

    struct program *programs;
    struct tap *taps;
    struct view *views;
    size_t view_count;
    struct view *views_in[VIEW_STATE_COUNT];
    struct postings holders;  /* by the keys that they hold */
    struct postings awaiters; /* by the tokens that would let a row in */
    struct postings watchers; /* by table */
    ev_timer sweeper;
    size_t held_bytes; /* by subscriptions, programs and views */
    int64_t shed_us;

    struct session *sessions;
    struct session *admitting; /* those with subscriptions that have no view yet */
    struct session *syncing;
    struct demand demand;

    struct round *round;
    uint64_t rounds_started, rounds_finished;
    int64_t round_started_us;
    bool round_wanted, changes_wait;
    int busy_rounds; /* in a row that ended with the next already wanted */
    int hot_rounds;  /* likewise, wanted by changes */
    ev_timer breather;
    bool changes_ignored;   /* some wait in capture that concerned no view when they came */
    bool changes_were_lost; /* by a round that failed after its cut */
    struct past past;
    bool past_is_outdated;

    long reload_jobs, slow_reload_jobs;
    bool reload_holds_rounds;
    struct worker editor;      /* makes large editions */
    struct changeset *history; /* of the rounds that ran beside reloads, oldest first */
    size_t history_keys;

    struct hub_status status;
    bool capture_is_live;
    enum capture_mode mode;
    int failed_rounds;       /* in a row */
    size_t stale_views;      /* that have not been read since an outage */
    uint64_t recovery_round; /* the first after an outage; 0 once it has finished */
    int64_t rechecked_us;
};

/* Has the hub look at its state soon, outside the caller's frame. */
static inline void hub_nudge(struct hub *hub)
{
    if (!hub->stopped)
        ev_feed_event(hub->loop, &hub->wake, EV_CUSTOM);
}

static inline void hub_want_round(struct hub *hub)
{
    hub->round_wanted = true;
    hub_nudge(hub);
}

static inline void hub_account(struct hub *hub, size_t old_bytes, size_t new_bytes)
{
    hub->held_bytes = hub->held_bytes - old_bytes + new_bytes;
    metric_set(METRIC_RESULT_BYTES, (int64_t)hub->held_bytes);
}

/* Returns the value that `schema_checks_done` reaches after a check that starts from now on. */
static inline uint64_t hub_want_schema_check(struct hub *hub)
{
    hub->schema_checks_wanted = hub->schema_checks_done + 1 + hub->checking_schema;
    hub_nudge(hub);
    return hub->schema_checks_wanted;
}
