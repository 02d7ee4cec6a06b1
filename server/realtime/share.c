#include "realtime/share.h"

#include "base/clock.h"

#include <sys/param.h>

enum {
    SHARES = 5, /* a session gets one of them for its reloads, and one for its keys */
    RELOAD_BURST_US = 100000,
    MAX_REST_US = 1000000,
    KEYS_BURST_US = 1000,  /* which is all that it can add to a round of others */
    KEYS_ALONE_US = 10000, /* of any round */
    DEMAND_US = 250000,    /* how long after a read its session counts as having work */
    ROWS_MERGED_PER_US = 50,
};

/* A view of many sessions is nobody's fault, and they must not wait for one of them. */
static struct session *payer_of(const struct view *view)
{
    struct session *first = view->subscriptions->session;
    for (const struct subscription *s = view->subscriptions; s; s = s->next)
        if (s->session != first)
            return NULL;
    return first;
}

static bool must_give_way(const struct session *payer, int64_t now_us)
{
    if (!payer)
        return false;
    const struct demand *demand = &payer->hub->demand;
    return now_us - (demand->session == payer ? demand->others_us : demand->latest_us) < DEMAND_US;
}

static void note_demand(const struct view *view, int64_t now_us)
{
    const struct session *payer = payer_of(view);
    if (payer && payer->reloads_paid_us > now_us)
        return;
    struct demand *demand = &view->hub->demand;
    if (demand->session != payer)
        demand->others_us = demand->latest_us;
    demand->session = payer;
    demand->latest_us = now_us;
}

/* An account is the time by which what was spent will have been earned again. */
static int64_t spend(int64_t paid_us, int64_t cost_us, int64_t burst_us, int64_t now_us)
{
    return MIN(MAX(paid_us, now_us - burst_us * SHARES) + cost_us * SHARES, now_us + MAX_REST_US);
}

static int64_t expected_keyed_us(const struct view *view)
{
    if (!view->key_cost_us)
        return view->reload_cost_us;
    return view->key_cost_us * (int64_t)view->keys.count +
           (int64_t)view->result.count / ROWS_MERGED_PER_US;
}

void share_expect_keys(const struct view *view, uint64_t round)
{
    struct session *session = view->subscriptions->session;
    if (session->keyed.round != round) {
        int64_t now_us = view->hub->round_started_us;
        session->keyed = (struct keyed_share){round, .gives_way = must_give_way(session, now_us)};
        note_demand(view, now_us);
    } else if (view->key_cost_us) {
        session->keyed.others_us += expected_keyed_us(view);
    }
}

/*
 * The first view always fits, as a busy machine can inflate any one cost. A session that must wait
 * for some reloads gains nothing from having its other views' keys read.
 */
bool share_admits_keys(const struct view *view)
{
    struct session *session = view->subscriptions->session;
    struct keyed_share *keyed = &session->keyed;
    int64_t now_us = view->hub->round_started_us;
    int64_t cost_us = expected_keyed_us(view);
    if (keyed->admitted_us > KEYS_ALONE_US)
        return false;
    if (keyed->admitted_us && keyed->gives_way && payer_of(view)) {
        if (session->keys_paid_us > now_us || keyed->others_us > KEYS_BURST_US)
            return false;
        session->keys_paid_us = spend(session->keys_paid_us, cost_us, KEYS_BURST_US, now_us);
    }
    keyed->admitted_us += cost_us;
    return true;
}

/* What it shows, and what has been read, should not wait out the rests between its first reads. */
static void defer_first_reads(const struct session *session)
{
    for (struct subscription *s = session->subscriptions; s; s = s->hh.next)
        if (s->view && s->fresh_from && !s->has_worked && view_awaits_reload(s->view))
            delivery_defer(s);
}

void share_charge_reload(const struct view *view, int64_t cost_us)
{
    struct session *payer = payer_of(view);
    int64_t now_us = clock_us();
    if (payer)
        payer->reloads_paid_us = spend(payer->reloads_paid_us, cost_us, RELOAD_BURST_US, now_us);
    note_demand(view, now_us);
    if (payer && (size_t)payer->reloading <= view->subscription_count &&
        payer->reloads_paid_us > now_us)
        defer_first_reads(payer);
}

/* After an outage everyone waits for the stale views. */
bool share_is_spent(const struct view *view)
{
    const struct session *payer = payer_of(view);
    int64_t now_us = clock_us();
    if (view->is_stale || !must_give_way(payer, now_us))
        return false;
    return payer->reloads_paid_us > now_us ||
           (view->subscriptions->is_deferred && payer->events->is_backed_up(payer->context));
}

int64_t share_waited_us(const struct view *view)
{
    const struct session *payer = payer_of(view);
    return clock_us() - MAX(view->state_since_us, payer ? payer->reloads_paid_us : 0);
}
