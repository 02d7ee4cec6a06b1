#include "realtime/delivery.h"

#include <utlist.h>

/* A locked table can hold a session for long. Past this, whole results are cheaper than patches. */
enum { MAX_STAGED_PATCH_BYTES = 4 * 1024 * 1024, BYTES_PER_STAGED = 128 };

enum { LONG_HOLD_US = 2500000 };

static size_t weight(const struct update *update)
{
    return update->replaces ? 0 : update->members.len + BYTES_PER_STAGED;
}

static void want_admission(struct session *session)
{
    if (!session->admitting_prev)
        DL_APPEND2(session->hub->admitting, session, admitting_prev, admitting_next);
    hub_want_round(session->hub);
}

void delivery_want_view(struct subscription *subscription)
{
    if (!subscription->needs_view)
        subscription->asked_round = subscription->session->hub->rounds_started;
    subscription->needs_view = true;
    subscription->schema_check = 0;
    want_admission(subscription->session);
}

void delivery_leave_admission(struct session *session)
{
    if (session->admitting_prev)
        DL_DELETE2(session->hub->admitting, session, admitting_prev, admitting_next);
    session->admitting_prev = NULL;
}

void delivery_stage(struct subscription *subscription, struct update *update, uint64_t round)
{
    struct session *session = subscription->session;
    if (session->staged_bytes > MAX_STAGED_PATCH_BYTES && session->staged.count &&
        session->staged.items[0].round < round && !session->overflowed) {
        session->overflowed = true;
        want_admission(session);
    }
    if (session->overflowed && round > session->target)
        return;
    VEC_PUSH(&session->staged, (struct staged){subscription, update_ref(update), round});
    session->staged_bytes += weight(update);
}

static void release(struct session *session, struct staged *staged)
{
    session->staged_bytes -= weight(staged->update);
    update_unref(staged->update);
    staged->update = NULL;
}

static void drop_released(struct session *session)
{
    enum { ROOM_TO_KEEP = 4 };
    size_t kept = 0;
    VEC_EACH (staged, &session->staged)
        if (staged->update)
            session->staged.items[kept++] = *staged;
    session->staged.count = kept;
    if (!kept && session->staged.cap > ROOM_TO_KEEP)
        VEC_FINI(&session->staged);
}

void delivery_unstage(struct subscription *subscription)
{
    struct session *session = subscription->session;
    VEC_EACH (staged, &session->staged)
        if (staged->subscription == subscription)
            release(session, staged);
    drop_released(session);
}

static void tell_if_held(struct session *session, bool is_held)
{
    if (session->knows_it_is_held != is_held && session->events->held)
        session->events->held(session->context, is_held);
    session->knows_it_is_held = is_held;
}

void delivery_note_held(struct session *session, int64_t now_us)
{
    if (!session->held_since_us)
        session->held_since_us = now_us;
    if (now_us - session->held_since_us < LONG_HOLD_US || session->knows_it_is_held)
        return;
    for (const struct subscription *s = session->subscriptions; s; s = s->hh.next)
        if (s->has_worked)
            tell_if_held(session, true);
}

static void send_staged(struct session *session, uint64_t last_round)
{
    size_t left = 0;
    VEC_EACH (staged, &session->staged)
        left += staged->round <= last_round;
    VEC_EACH (staged, &session->staged) {
        if (staged->round > last_round)
            continue;
        staged->subscription->has_worked = true;
        session->events->updated(session->context, staged->subscription->id, staged->update,
                                 --left > 0);
        release(session, staged);
    }
    drop_released(session);
    session->held_since_us = 0;
    tell_if_held(session, false);
}

/* The round in which the oldest subscription that still has no view or rows was asked for. */
static uint64_t oldest_unserved(const struct session *session)
{
    uint64_t oldest = UINT64_MAX;
    for (const struct subscription *s = session->subscriptions; s; s = s->hh.next)
        if ((s->needs_view || !s->has_worked) && s->asked_round < oldest)
            oldest = s->asked_round;
    return oldest;
}

static void drop_first_syncs(struct session *session, size_t count)
{
    if (!count)
        return;
    for (size_t i = 0; i < count; i++)
        free(session->syncs.items[i].id);
    session->syncs.count -= count;
    memmove(session->syncs.items, session->syncs.items + count,
            session->syncs.count * sizeof(struct sync));
    if (session->syncs.count)
        return;
    VEC_FINI(&session->syncs);
    DL_DELETE2(session->hub->syncing, session, syncing_prev, syncing_next);
}

static void answer_syncs(struct session *session, uint64_t shown_round)
{
    if (!session->syncs.count || session->paused)
        return;
    uint64_t unserved = oldest_unserved(session);
    size_t answered = 0;
    VEC_EACH (sync, &session->syncs) {
        if (sync->asked_round >= shown_round || sync->asked_round >= unserved)
            break;
        session->events->synced(session->context, sync->id);
        answered++;
    }
    drop_first_syncs(session, answered);
}

void delivery_try(struct session *session)
{
    if (session->target && !session->owed) {
        uint64_t target = session->target;
        session->target = 0;
        send_staged(session, target);
        answer_syncs(session, target);
        if (session->admitting_prev)
            hub_want_round(session->hub);
    }
    if (!session->behind && !session->overflowed) {
        send_staged(session, UINT64_MAX);
        answer_syncs(session, session->hub->rounds_finished);
    }
}

void delivery_defer(struct subscription *subscription)
{
    subscription->session->behind -= !subscription->is_deferred;
    subscription->is_deferred = true;
}

void delivery_reload_started(struct subscription *subscription, uint64_t round)
{
    struct session *session = subscription->session;
    session->behind += subscription->is_deferred;
    subscription->is_deferred = false;
    if (session->picked_round != round)
        session->picked_us = session->picked = session->picked_unknown = 0;
    session->picked_round = round;
    session->picked++;
    session->reloading++;
    subscription->reload_round = round;
}

void delivery_aim(struct session *session, uint64_t round)
{
    if (!session->target && !session->overflowed && session->picked == session->behind) {
        session->target = round;
        session->owed = session->picked;
    }
}

void delivery_reload_ended(struct subscription *subscription, bool in_order)
{
    struct session *session = subscription->session;
    if (!subscription->reload_round)
        return;
    session->reloading--;
    if (subscription->reload_round == session->target) {
        session->owed--;
        if (!in_order)
            session->target = 0;
    }
    subscription->reload_round = 0;
}

void delivery_add_sync(struct session *session, const char *id)
{
    if (!session->syncs.count)
        DL_APPEND2(session->hub->syncing, session, syncing_prev, syncing_next);
    VEC_PUSH(&session->syncs, (struct sync){mem_strdup(id), session->hub->rounds_started});
    hub_want_round(session->hub);
}

void delivery_drop_syncs(struct session *session)
{
    drop_first_syncs(session, session->syncs.count);
}
