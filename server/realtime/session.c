#include "realtime/session.h"

#include "base/clock.h"
#include "realtime/sharing.h"

#include <assert.h>
#include <utlist.h>

/* Most sessions have a few subscriptions, and uthash's 32 buckets would take 512 bytes of each. */
#undef HASH_INITIAL_NUM_BUCKETS
#undef HASH_INITIAL_NUM_BUCKETS_LOG2
#define HASH_INITIAL_NUM_BUCKETS 4U
#define HASH_INITIAL_NUM_BUCKETS_LOG2 2U

enum {
    MAX_QUERY_BYTES = 16 * 1024 * 1024, /* all of a session's together */
    MAX_RESUME_BYTES = 4 * 1024 * 1024, /* likewise, while they wait for their answers */
    LONG_HOLD_US = 2500000,
    SLOW_VIEW_HOLD_US = 1000000,
    SHED_INTERVAL_US = 50000,
};

struct sync {
    char *id;
    uint64_t asked_round; /* the latest that had started; only a later one can answer it */
};

struct session {
    struct delivery delivery;
    struct sessions *sessions;
    const struct session_events *events;
    void *context;

    size_t query_bytes, resume_bytes;
    VEC(struct sync) syncs;
    int64_t held_since_us; /* 0 until that is noticed */
    bool knows_it_is_held;
    bool paused;
    bool admits_after_target;

    struct session *prev, *next;
    struct session *prev_admitting, *next_admitting;
    struct session *prev_syncing, *next_syncing;
};

static struct session *session_of(const struct delivery *delivery)
{
    return CONTAINER_OF(delivery, struct session, delivery);
}

static struct agenda *agenda_of(const struct session *session)
{
    return session->sessions->due.agenda;
}

/* Subscriptions */

static size_t subscription_size(const char *id, const char *query)
{
    return sizeof(struct subscription) + strlen(id) + 1 + strlen(query) + 1;
}

static void drop_resume(struct session *session, struct subscription *subscription)
{
    struct resume *resume = subscription->options.resume;
    if (!resume)
        return;
    session->resume_bytes -= resume_bytes(resume);
    user_resize(session->delivery.user, resume_bytes(resume), 0);
    resume_unref(resume);
    subscription->options.resume = NULL;
}

/* A resume that the socket or its user has no room for is passed over: whole rows are right too. */
static void hold_resume(struct session *session, struct subscription *subscription)
{
    size_t bytes = resume_bytes(subscription->options.resume);
    session->resume_bytes += bytes;
    user_resize(session->delivery.user, 0, bytes);

    struct error err;
    if (session->resume_bytes > MAX_RESUME_BYTES ||
        !user_check_memory(session->delivery.user, &err))
        drop_resume(session, subscription);
}

static void want_admission(struct session *session)
{
    if (!session->prev_admitting)
        DL_APPEND2(session->sessions->admitting, session, prev_admitting, next_admitting);
    agenda_want_round(agenda_of(session));
}

static void leave_admission(struct session *session)
{
    if (session->prev_admitting)
        DL_DELETE2(session->sessions->admitting, session, prev_admitting, next_admitting);
    session->prev_admitting = NULL;
}

static void want_view(struct session *session, struct subscription *subscription)
{
    if (!subscription->needs_view)
        subscription->asked_round = agenda_of(session)->rounds_started;
    subscription->needs_view = true;
    subscription->schema_check = 0;
    want_admission(session);
}

/* For one that its user no longer counts. */
static void discard(struct session *session, struct subscription *subscription)
{
    view_unsubscribe(subscription);
    HASH_DEL(session->delivery.subscriptions, subscription);
    session->query_bytes -= strlen(subscription->query) + 1;
    free(subscription->failure);
    free(subscription);
}

static void subscription_free(struct session *session, struct subscription *subscription)
{
    drop_resume(session, subscription);
    user_remove_subscription(session->delivery.user,
                             subscription_size(subscription->id, subscription->query));
    discard(session, subscription);
}

static void tell_failure(const struct session *session, const struct subscription *subscription,
                         const struct error *err)
{
    /* A migration may be half way: what it took away can come back. */
    bool schema_moved = err->code == ERR_UNKNOWN_TABLE && subscription->has_worked;
    session->events->failed(session->context, subscription->id, err,
                            error_kinds[err->code].retry || schema_moved);
}

static void subscription_fail(struct session *session, struct subscription *subscription,
                              const struct error *err)
{
    tell_failure(session, subscription, err);
    subscription_free(session, subscription);
}

static void fail_all(struct session *session, const struct error *err)
{
    while (session->delivery.subscriptions)
        subscription_fail(session, session->delivery.subscriptions, err);
}

static bool refuse_without_identity(struct error *err)
{
    return error_set(err, ERR_UNAUTHENTICATED, "authenticate first, or set ROWCAST_ANON_ROLE",
                     "a subscription needs a valid token");
}

static bool may_subscribe(const struct session *session, const char *query, struct error *err)
{
    long most = session->sessions->users->settings->max_subscriptions;
    if (!session->delivery.identity)
        return refuse_without_identity(err);
    if (HASH_COUNT(session->delivery.subscriptions) >= most)
        return error_set(err, ERR_TOO_MANY_SUBSCRIPTIONS,
                         "unsubscribe from some, or raise ROWCAST_MAX_SUBSCRIPTIONS",
                         "the socket already has %ld subscriptions", most);
    if (session->query_bytes + strlen(query) > MAX_QUERY_BYTES)
        return error_set(err, ERR_TOO_MANY_SUBSCRIPTIONS, "unsubscribe from some, or shorten them",
                         "the socket's queries would be over %d bytes together", MAX_QUERY_BYTES);
    return true;
}

void session_subscribe(struct session *session, const char *id, const char *query)
{
    session_subscribe_with(session, id, query, (struct update_options){0});
}

void session_subscribe_with(struct session *session, const char *id, const char *query,
                            struct update_options options)
{
    session_unsubscribe(session, id);
    size_t size = subscription_size(id, query);
    struct error err;
    if (!may_subscribe(session, query, &err) ||
        !user_add_subscription(session->delivery.user, size, &err)) {
        resume_unref(options.resume);
        session->events->failed(session->context, id, &err, error_kinds[err.code].retry);
        return;
    }

    size_t id_len = strlen(id);
    size_t query_size = strlen(query) + 1;
    struct subscription *subscription = mem_alloc(size);
    memcpy(subscription->id, id, id_len + 1);
    subscription->query = memcpy(subscription->id + id_len + 1, query, query_size);
    subscription->delivery = &session->delivery;
    subscription->options = options;
    hold_resume(session, subscription);
    session->query_bytes += query_size;
    HASH_ADD_KEYPTR(hh, session->delivery.subscriptions, subscription->id, id_len, subscription);
    want_view(session, subscription);
}

void session_unsubscribe(struct session *session, const char *id)
{
    struct subscription *subscription;
    HASH_FIND_STR(session->delivery.subscriptions, id, subscription);
    if (subscription) {
        subscription_free(session, subscription);
        delivery_release(&session->delivery);
    }
}

/* Identity */

/* Drops all that was read or staged so far (invariant 1). Whole results follow. */
static void start_over(struct session *session)
{
    for (struct subscription *s = session->delivery.subscriptions; s; s = s->hh.next) {
        view_unsubscribe(s);
        free(s->failure);
        s->failure = NULL;
        want_view(session, s);
    }
    delivery_start_over(&session->delivery);
}

/* A view that suits the new identity too has read nothing that it may not see (invariant 1). */
static void change_views(struct session *session, struct identity *identity, bool keeps_user)
{
    size_t rows_left = MAX_ROWS_CARRIED_OVER;
    for (struct subscription *s = session->delivery.subscriptions; s; s = s->hh.next) {
        if (keeps_user && sharing_view_suits(s, identity))
            continue;
        sharing_leave(s, &rows_left);
        free(s->failure);
        s->failure = NULL;
        delivery_set_behind(s, s->has_worked);
        want_view(session, s);
    }
}

static void move_to_user(struct session *session, struct user *user)
{
    struct subscription *subscription, *next;
    HASH_ITER (hh, session->delivery.subscriptions, subscription, next)
        drop_resume(session, subscription);

    struct user *old = session->delivery.user;
    session->delivery.user = user_ref(user);
    HASH_ITER (hh, session->delivery.subscriptions, subscription, next) {
        size_t size = subscription_size(subscription->id, subscription->query);
        struct error err;
        user_remove_subscription(old, size);
        if (!user_add_subscription(user, size, &err)) {
            tell_failure(session, subscription, &err);
            discard(session, subscription);
        }
    }
    user_unref(old);
}

void session_identify(struct session *session, struct identity *identity, struct user *user)
{
    struct identity *old = session->delivery.identity;
    if (!identity) {
        struct error err;
        refuse_without_identity(&err);
        fail_all(session, &err);
    }
    if (session->paused || !old || !identity || !identity_equals(old, identity)) {
        if (session->paused || !identity)
            start_over(session);
        else
            change_views(session, identity, user == session->delivery.user);
        if (user != session->delivery.user)
            move_to_user(session, user);
    }

    session->delivery.identity = identity ? identity_ref(identity) : NULL;
    identity_unref(old);
    session->paused = false;
    if (session->syncs.count)
        agenda_want_round(agenda_of(session));
}

void session_charge_first_reads(struct session *session, struct user *payer)
{
    assert(session->delivery.user->account.is_shared && !session->delivery.first_payer);
    session->delivery.first_payer = user_ref(payer);
}

void session_pause(struct session *session)
{
    session->paused = true;
    start_over(session);
}

/* Syncs */

void session_sync(struct session *session, const char *id)
{
    if (!session->syncs.count)
        DL_APPEND2(session->sessions->syncing, session, prev_syncing, next_syncing);
    VEC_PUSH(&session->syncs, (struct sync){mem_strdup(id), agenda_of(session)->rounds_started});
    agenda_want_round(agenda_of(session));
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

    if (!session->syncs.count) {
        VEC_FINI(&session->syncs);
        DL_DELETE2(session->sessions->syncing, session, prev_syncing, next_syncing);
    }
}

/* The round whose snapshot the client shows for it, or 0 if more has yet to be sent. */
static uint64_t shown_round(const struct subscription *subscription)
{
    VEC_EACH (staged, &subscription->delivery->staged)
        if (staged->subscription == subscription)
            return 0;
    return subscription->wants_rows_from ? 0 : subscription->view->result_round;
}

/* A sync waits for a later round, and for the first rows of what was subscribed to before it. */
static void answer_syncs(struct session *session)
{
    if (!session->syncs.count || session->paused)
        return;
    uint64_t before_round = session->delivery.released_round;
    for (const struct subscription *s = session->delivery.subscriptions; s; s = s->hh.next) {
        if ((s->needs_view || !s->has_worked) && s->asked_round < before_round)
            before_round = s->asked_round;
        if (s->is_lagging && shown_round(s) < before_round)
            before_round = shown_round(s);
    }

    size_t answered = 0;
    VEC_EACH (sync, &session->syncs) {
        if (sync->asked_round >= before_round)
            break;
        session->events->synced(session->context, sync->id);
        answered++;
    }
    drop_first_syncs(session, answered);
}

void sessions_release_syncs(struct sessions *sessions)
{
    for (struct session *session = sessions->syncing; session; session = session->next_syncing)
        delivery_release(&session->delivery);
}

/* A sync also covers what capture cannot see, so its first round reads such views again. */
static void recheck_for_sync(const struct session *session, uint64_t round)
{
    size_t i = session->syncs.count;
    while (i && session->syncs.items[i - 1].asked_round >= round)
        i--;
    if (!i || session->syncs.items[i - 1].asked_round + 1 != round)
        return;

    for (const struct subscription *s = session->delivery.subscriptions; s; s = s->hh.next)
        if (s->view && compiled_query_recheck_us(s->view->as.query))
            view_outdate(s->view, LANE_URGENT);
}

/* Lifetime */

struct session *session_new(struct sessions *sessions, const struct session_events *events,
                            void *context)
{
    struct session *session = mem_alloc(sizeof *session);
    *session = (struct session){
        .delivery.due = &sessions->due, .sessions = sessions, .events = events, .context = context};
    DL_APPEND(sessions->all, session);
    return session;
}

void session_free(struct session *session)
{
    while (session->delivery.subscriptions)
        subscription_free(session, session->delivery.subscriptions);
    drop_first_syncs(session, session->syncs.count);
    leave_admission(session);
    DL_DELETE(session->sessions->all, session);

    delivery_fini(&session->delivery);
    identity_unref(session->delivery.identity);
    user_unref(session->delivery.user);
    user_unref(session->delivery.first_payer);
    free(session);
}

/* Admission */

/* A user who is over budget rests before a first read. That must not hold up other updates. */
static void defer_if_resting(struct subscription *subscription, const struct user *user)
{
    if (!subscription->has_worked && subscription->is_behind && subscription->view &&
        subscription->view->state == VIEW_WAITING && account_is_spent(&user->account, clock_us()))
        delivery_defer(subscription);
}

/* False if it has to wait. */
static bool admit(struct session *session, struct subscription *subscription)
{
    struct sessions *sessions = session->sessions;
    struct query_request request = {.text = subscription->query,
                                    .role_index = session->delivery.identity->role_index,
                                    .user = session->delivery.user,
                                    .schema_check = &subscription->schema_check};
    struct compiled_query *query;
    struct error err;
    enum compile_outcome outcome = query_cache_get(sessions->queries, &request, &query, &err);
    if (outcome == COMPILE_LATER)
        return false;

    subscription->needs_view = false;
    if (outcome == COMPILE_DONE && user_check_memory(request.user, &err)) {
        sharing_subscribe(sessions->views, subscription, query, agenda_of(session)->rounds_started);
        defer_if_resting(subscription, request.user);
    } else {
        view_unsubscribe(subscription);
        delivery_fail(subscription, &err);
    }
    if (outcome == COMPILE_DONE)
        compiled_query_unref(query);
    return true;
}

/* Those that the client already shows are admitted together, so that they move on together. */
static void admit_session(struct session *session)
{
    if (session->delivery.overflowed)
        start_over(session);

    bool is_left_waiting = false;
    for (struct subscription *s = session->delivery.subscriptions; s; s = s->hh.next) {
        if (!s->needs_view || session->paused)
            continue;
        if (s->has_worked || agenda_has_time(agenda_of(session))) {
            is_left_waiting |= !admit(session, s);
        } else {
            is_left_waiting = true;
            agenda_want_round(agenda_of(session));
        }
    }

    leave_admission(session);
    if (is_left_waiting)
        DL_APPEND2(session->sessions->admitting, session, prev_admitting, next_admitting);
    delivery_release(&session->delivery);
}

void sessions_admit(struct sessions *sessions)
{
    struct agenda *agenda = sessions->due.agenda;
    for (const struct session *session = sessions->syncing; session;
         session = session->next_syncing)
        recheck_for_sync(session, agenda->rounds_started);
    if (!sessions->admitting)
        return;

    /* Changes that came since the snapshot may concern the new views. */
    if (agenda->changes_ignored)
        agenda_want_round(agenda);

    /* One that is not through goes to the back, so this stops at the one that is last now. */
    const struct session *last = sessions->admitting->prev_admitting;
    for (struct session *session = sessions->admitting, *next; session; session = next) {
        next = session == last ? NULL : session->next_admitting;
        if (!agenda_has_time(agenda)) {
            agenda_want_round(agenda);
            return;
        }

        /* New views would keep a session from ever reaching its target. */
        session->admits_after_target = session->delivery.target != 0;
        if (!session->admits_after_target)
            admit_session(session);
    }
}

/* Sending */

static void tell_if_held(struct session *session, bool is_held)
{
    if (session->knows_it_is_held != is_held)
        session->events->held(session->context, is_held);
    session->knows_it_is_held = is_held;
}

/* Whether the client shows, or is about to, a result that may be older than its others. */
static bool shows_lagging(const struct session *session)
{
    const struct delivery *delivery = &session->delivery;
    for (const struct subscription *s = delivery->subscriptions; s && delivery->lagging;
         s = s->hh.next)
        if (s->is_lagging && (s->has_worked || !s->wants_rows_from))
            return true;
    return false;
}

static void send_update(struct subscription *subscription, struct update *update, bool more)
{
    struct session *session = session_of(subscription->delivery);
    /* Invariant 1: it was read for the identity that the session has now. */
    assert(!session->paused && subscription->view);
    /* Invariant 2: a patch follows the rows that it changes. */
    assert(update->kind != UPDATE_PATCH || subscription->has_worked);

    subscription->has_worked = true;
    drop_resume(session, subscription);
    session->events->updated(session->context, subscription->id, update, more);
}

static void send_failures(struct session *session)
{
    struct subscription *subscription, *next;
    HASH_ITER (hh, session->delivery.subscriptions, subscription, next)
        if (subscription->failure)
            subscription_fail(session, subscription, subscription->failure);
}

static void send_session(struct session *session)
{
    struct delivery *delivery = &session->delivery;
    bool has_moved_on = delivery->has_released;
    if (delivery->has_failures)
        send_failures(session);

    /* Invariant 3: the client is told before one result overtakes another. */
    bool lags = shows_lagging(session);
    if (lags && has_moved_on && delivery->staged.count)
        tell_if_held(session, true);
    delivery_hand_over(delivery, send_update);

    if (has_moved_on && !lags) {
        session->held_since_us = 0;
        tell_if_held(session, false);
    }
    answer_syncs(session);

    if (delivery->overflowed || (session->admits_after_target && !delivery->target)) {
        session->admits_after_target = false;
        want_admission(session);
    }
}

bool sessions_send(struct sessions *sessions)
{
    struct due_list *due = &sessions->due;
    while (due->first && agenda_has_time(due->agenda)) {
        if (due->first->staged.count || due->first->has_failures)
            agenda_count_write(due->agenda);
        send_session(session_of(due->first));
    }
    return !due->first;
}

/* A view's cost is not known before its first read, and can grow. */
static void let_slow_views_lag(struct session *session)
{
    for (struct subscription *s = session->delivery.subscriptions; s; s = s->hh.next)
        if (s->view && s->view->task.cost_us >= SLOW_READ_US &&
            (s->view->state == VIEW_WAITING || s->view->state == VIEW_READING))
            delivery_let_lag(s);
    if (session->delivery.lagging && session->delivery.staged.count)
        delivery_release(&session->delivery);
}

/* A client that has no rows yet shows nothing stale, so it need not be told. */
void sessions_tell_held(struct sessions *sessions, int64_t now_us)
{
    for (struct session *session = sessions->all; session; session = session->next) {
        if (!session->delivery.behind && !shows_lagging(session))
            continue;
        if (!session->held_since_us)
            session->held_since_us = now_us;
        if (now_us - session->held_since_us >= SLOW_VIEW_HOLD_US)
            let_slow_views_lag(session);
        if (now_us - session->held_since_us < LONG_HOLD_US || session->knows_it_is_held)
            continue;
        for (const struct subscription *s = session->delivery.subscriptions; s; s = s->hh.next)
            if (s->has_worked)
                tell_if_held(session, true);
    }
}

bool session_is_backed_up(const struct delivery *delivery)
{
    const struct session *session = session_of(delivery);
    return session->events->is_backed_up(session->context);
}

/* Memory */

struct session_size {
    struct session *session;
    size_t bytes;
};

/* What many hold together counts in parts. */
static size_t bytes_held_by(const struct session *session)
{
    size_t bytes = 0;
    for (const struct subscription *s = session->delivery.subscriptions; s; s = s->hh.next) {
        const struct view *view = s->view;
        bytes += subscription_size(s->id, s->query);
        if (view)
            bytes += (view->bytes + view->as.query->bytes / (size_t)view->as.query->refs) /
                     view->subscription_count;
    }
    VEC_EACH (staged, &session->delivery.staged)
        bytes += staged->charged_bytes;
    return bytes;
}

static int largest_first(const void *a, const void *b)
{
    size_t left = ((const struct session_size *)a)->bytes;
    size_t right = ((const struct session_size *)b)->bytes;
    return (left < right) - (left > right);
}

static void shed(const struct session_size *size)
{
    struct error err;
    error_fill(&err, ERR_SERVER_FULL,
               "subscribe to less, add an instance, or raise ROWCAST_MAX_TOTAL_RESULT_BYTES",
               "the server has no more memory for subscriptions, and this socket's held %zu bytes",
               size->bytes);
    fail_all(size->session, &err);
    delivery_release(&size->session->delivery);
}

/* It frees an eighth more than it must, so that the search is rare. */
void sessions_shed_if_full(struct sessions *sessions)
{
    if (!users_are_over_memory(sessions->users) ||
        clock_us() - sessions->shed_us < SHED_INTERVAL_US)
        return;
    sessions->shed_us = clock_us();

    VEC(struct session_size) sizes = {0};
    size_t total = 0;
    for (struct session *session = sessions->all; session; session = session->next) {
        struct session_size size = {session, bytes_held_by(session)};
        VEC_PUSH(&sizes, size);
        total += size.bytes;
    }
    VEC_SORT(&sizes, largest_first);

    size_t limit = (size_t)sessions->users->settings->max_total_result_bytes;
    VEC_EACH (size, &sizes) {
        if (total <= limit - limit / 8)
            break;
        shed(size);
        total -= size->bytes;
    }
    VEC_FINI(&sizes);
}
