/*
 * One (identity, query) with the result that its subscribers hold. Subscribers with equal claims
 * share a view, and so do all of a role's where identity cannot matter. A listening view holds no
 * result: it turns each read into row events.
 */
#pragma once

#include "realtime/delivery.h"
#include "realtime/edition.h"
#include "realtime/terms.h"

struct view {
    int refs; /* one until it is swept, and one for each read in flight */
    struct hub *hub;
    uint64_t digest;
    struct program *program;
    struct identity *identity;
    struct subscription *subscriptions;
    size_t subscription_count;

    enum view_state state;
    struct view *prev, *next; /* among those in the same state */
    int64_t state_since_us;

    struct result result;
    struct terms terms;
    size_t held_bytes;
    VEC(const struct changed_key *) keys; /* that this round routed to it */

    uint64_t read_round;   /* of its latest reload */
    int64_t read_us;       /* when that was */
    bool reload_again;     /* the reload in flight will not do */
    bool needs_terms;      /* a listening view's reload */
    bool is_provisional;   /* as one of the reads that made its result was */
    bool is_stale;         /* not read since an outage */
    uint64_t schema_check; /* a read failed: try once more after this check; 0 if none failed */

    /* What its reads cost PostgreSQL, which decides where the next ones run. */
    int64_t reload_cost_us; /* 0 before the first */
    int64_t key_cost_us;    /* likewise */
    int strikes;            /* times in a row that its keys held up a round */
    int reloads_owed;       /* before its keys may be read in a round again */

    UT_hash_handle hh;
};

/* A reload that takes this long waits for one of the few connections that slow ones may have. */
enum { SLOW_RELOAD_US = 100000 };

static inline bool view_awaits_reload(const struct view *view)
{
    return view->state == VIEW_URGENT || view->state == VIEW_BULK || view->state == VIEW_SLOW;
}

/* Gives the subscription its session's view of `program`, in place of any that it has. */
void view_subscribe(struct subscription *subscription, struct program *program, uint64_t round);

/* Leaves the subscription without a view, and drops what was staged for it. */
void view_unsubscribe(struct subscription *subscription);

void subscription_free(struct subscription *subscription);
void subscription_fail(struct subscription *subscription, const struct error *err);

struct view *view_ref(struct view *view);
void view_unref(struct view *view);

/* Lets go of ended views, up to about `most_rows` rows of them. Returns whether any are left. */
bool views_sweep(struct hub *hub, size_t most_rows);

/* Sessions are held while a view is not current, and go on when it is. */
void view_set_state(struct view *view, enum view_state state);

/* Has all of it read again. `queue` is VIEW_URGENT or VIEW_BULK. */
void view_outdate(struct view *view, enum view_state queue);

/* Has this round read the key again. */
void view_give_key(struct view *view, const struct changed_key *key);

/* One with no draft yet. Only if it `is_whole` does it serve new subscribers. */
struct edition view_next_edition(const struct view *view, uint64_t round, bool is_whole);

/* Stages an encoded edition's updates, and makes its draft the result. */
void view_publish(struct view *view, struct edition *edition);

/* Takes the reading's tokens. */
void view_set_terms(struct view *view, struct term_reading *reading);

/* Ends all its subscriptions, and so the view. */
void view_fail(struct view *view, const struct error *err);

/* Ends those of a listening view's subscriptions that were promised its events. */
void view_fail_listeners(struct view *view, const struct error *err);

/* A read as the view's identity, still without its statement. */
struct read view_read(const struct view *view);

/* The read of some keys, in the round under way or in its past. Its parameters live in `arena`. */
struct read view_keyed_read(const struct view *view, struct arena *arena, enum moment moment,
                            const struct changed_key *const *keys, size_t key_count);

/* Compiles it against the hub's new catalog. */
void view_recompile(struct view *view);

void view_mark_stale(struct view *view, bool is_stale);
