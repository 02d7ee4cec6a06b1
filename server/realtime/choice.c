#include "realtime/choice.h"

#include "realtime/share.h"

enum {
    UNKNOWN_COST_US = 1000,
    CHEAP_SESSION_US = 1000, /* of the next round's wait, if there is a way around it */
    JOB_VIEWS = 256,
    JOB_US = 250000,
    LEAST_PATIENCE_US = 20000,
    FIRST_READ_PATIENCE_US = 1000000,
};

struct chooser {
    const struct hub *hub;
    uint64_t round;
    bool may_leave_round, may_be_slow;
    int64_t expected_us;
    struct choice choice;
};

/* What is left of the pool after the requests' half, the round and the past. */
static long most_jobs(const struct hub *hub)
{
    long spare = hub->settings->pool_size - hub->settings->pool_size / 2 - 2;
    return spare > 1 ? spare : 1;
}

static struct chooser chooser_for(const struct hub *hub, uint64_t round)
{
    bool has_room = hub->reload_jobs < most_jobs(hub);
    bool leaves_one = !hub->slow_reload_jobs || hub->slow_reload_jobs + 1 < most_jobs(hub);
    return (struct chooser){hub, round, has_room, has_room && leaves_one, .choice.is_cheap = true};
}

static bool is_open(const struct chooser *chooser, enum view_state queue)
{
    return queue == VIEW_URGENT || (queue == VIEW_BULK && chooser->may_leave_round) ||
           (queue == VIEW_SLOW && chooser->may_be_slow);
}

static int64_t expected_cost_us(const struct view *view)
{
    if (view->reload_cost_us)
        return view->reload_cost_us;
    return view->state == VIEW_SLOW ? SLOW_RELOAD_US : UNKNOWN_COST_US;
}

static bool has_earlier_reads(const struct session *session, uint64_t round)
{
    return session->reloading > (session->picked_round == round ? session->picked : 0);
}

/* Nobody knows what a first read will cost, so a session earns the right to many at once. */
static bool may_read_first(const struct view *view, uint64_t round)
{
    const struct session *session = view->subscriptions->session;
    int picked = session->picked_round == round ? session->picked_unknown : 0;
    return picked <= session->cheap_first_reads &&
           (!has_earlier_reads(session, round) || share_waited_us(view) > FIRST_READ_PATIENCE_US);
}

/*
 * A session moves on only when its views are read at one round, so a view waits for the session's
 * other reads to end, for about as long as it would take itself. Many must not wait for one.
 */
static bool waits_for_session(const struct view *view, uint64_t round)
{
    bool is_crowded = view->subscription_count > 1;
    int64_t patience_us = 2 * view->reload_cost_us + (is_crowded ? 0 : LEAST_PATIENCE_US);
    if (share_waited_us(view) > patience_us ||
        (is_crowded && view->reload_cost_us < CHEAP_RELOAD_US))
        return false;
    for (const struct subscription *s = view->subscriptions; s; s = s->next)
        if (has_earlier_reads(s->session, round))
            return true;
    return false;
}

static bool may_pick(const struct chooser *chooser, const struct view *view)
{
    if ((view->state == VIEW_SLOW && !chooser->may_be_slow) || share_is_spent(view))
        return false;
    if (!view->reload_cost_us)
        return chooser->may_leave_round && may_read_first(view, chooser->round);
    if (!chooser->may_leave_round && chooser->expected_us + view->reload_cost_us > CHEAP_RELOAD_US)
        return false;
    return !waits_for_session(view, chooser->round);
}

static void pick_view(struct chooser *chooser, struct view *view)
{
    struct session *payer = view->subscriptions->session;
    struct choice *choice = &chooser->choice;
    struct chosen chosen = {view, expected_cost_us(view), view->state == VIEW_SLOW};
    VEC_PUSH(&choice->views, chosen);
    chooser->expected_us += view->reload_cost_us || chosen.is_slow ? chosen.expected_us : 0;
    choice->is_slow |= chosen.is_slow;
    choice->is_cheap &= view->reload_cost_us && chooser->expected_us <= CHEAP_RELOAD_US;
    view->read_round = chooser->round;
    view->reload_again = false;
    view_set_state(view, VIEW_RELOADING);
    for (struct subscription *s = view->subscriptions; s; s = s->next)
        delivery_reload_started(s, chooser->round);
    payer->picked_unknown += !view->reload_cost_us;
    payer->picked_us += view->reload_cost_us;
    choice->is_cheap &= payer->picked_us <= CHEAP_SESSION_US || !chooser->may_leave_round;
}

/* Takes along what else the view's sessions wait for, so that they can have a target. */
static void pick_with_siblings(struct chooser *chooser, struct view *view)
{
    int64_t most_us = 2000 * (int64_t)chooser->hub->settings->query_timeout_ms;
    pick_view(chooser, view);
    for (const struct subscription *own = view->subscriptions; own; own = own->next) {
        const struct session *session = own->session;
        if (session->behind == session->picked || session->picked > 1)
            continue;
        for (const struct subscription *s = session->subscriptions; s; s = s->hh.next)
            if (s->view && view_awaits_reload(s->view) && chooser->expected_us < most_us &&
                may_pick(chooser, s->view))
                pick_view(chooser, s->view);
    }
}

static bool is_full(const struct chooser *chooser)
{
    return chooser->choice.views.count >= JOB_VIEWS ||
           chooser->expected_us >= (chooser->may_leave_round ? JOB_US : CHEAP_RELOAD_US);
}

static void pick_from(struct chooser *chooser, enum view_state queue)
{
    /* Picking takes views out of the queue anywhere, so go on from the last one passed over. */
    struct view *passed = NULL;
    while (!is_full(chooser)) {
        if (passed && passed->state != queue)
            passed = NULL;
        struct view *view = passed ? passed->next : chooser->hub->views_in[queue];
        if (!view)
            return;
        if (may_pick(chooser, view))
            pick_with_siblings(chooser, view);
        else
            passed = view;
    }
}

static int compare_costs(const void *a, const void *b)
{
    int64_t left = ((const struct chosen *)a)->expected_us;
    int64_t right = ((const struct chosen *)b)->expected_us;
    return (left > right) - (left < right);
}

struct choice choose_reloads(struct hub *hub, uint64_t round)
{
    struct chooser chooser = chooser_for(hub, round);
    for (enum view_state queue = VIEW_URGENT; is_open(&chooser, queue); queue++)
        pick_from(&chooser, queue);
    VEC_SORT(&chooser.choice.views, compare_costs);
    VEC_EACH (chosen, &chooser.choice.views)
        for (const struct subscription *s = chosen->view->subscriptions; s; s = s->next)
            delivery_aim(s->session, round);
    return chooser.choice;
}

bool reload_is_due(const struct hub *hub)
{
    struct chooser chooser = chooser_for(hub, hub->rounds_started + 1);
    for (enum view_state queue = VIEW_URGENT; is_open(&chooser, queue); queue++)
        for (const struct view *view = hub->views_in[queue]; view; view = view->next)
            if (may_pick(&chooser, view))
                return true;
    return false;
}
