#include "base/metrics.h"
#include "realtime/admission.h"
#include "realtime/view.h"

#include <utlist.h>

enum { MAX_QUERY_BYTES = 16 * 1024 * 1024 }; /* all of a session's together */

struct session *session_new(struct hub *hub, const struct session_events *events, void *context)
{
    struct session *session = mem_alloc(sizeof *session);
    *session = (struct session){.hub = hub, .events = events, .context = context};
    DL_APPEND(hub->sessions, session);
    return session;
}

void session_free(struct session *session)
{
    while (session->subscriptions)
        subscription_free(session->subscriptions);
    delivery_drop_syncs(session);
    delivery_leave_admission(session);
    DL_DELETE(session->hub->sessions, session);
    identity_unref(session->identity);
    VEC_FINI(&session->staged);
    free(session);
}

/* A listener keeps its view until it gets the next, or the events between would be lost. */
static void start_over(struct session *session, bool keep_listening)
{
    for (struct subscription *s = session->subscriptions; s; s = s->hh.next) {
        if (!s->listens || !keep_listening)
            view_unsubscribe(s);
        delivery_want_view(s);
    }
    session->target = 0;
    session->overflowed = false;
}

static bool refuse_without_identity(struct error *err)
{
    return error_set(err, ERR_UNAUTHENTICATED, "authenticate first, or set ROWCAST_ANON_ROLE",
                     "a subscription needs a valid token");
}

static bool is_same_identity(const struct identity *a, const struct identity *b)
{
    return a && b && a->role_index == b->role_index && strcmp(a->claims, b->claims) == 0;
}

void session_identify(struct session *session, struct identity *identity)
{
    bool unchanged = !session->paused && is_same_identity(session->identity, identity);
    struct identity *old = session->identity;
    session->identity = identity ? identity_ref(identity) : NULL;
    session->paused = false;
    identity_unref(old);
    if (!identity) {
        struct error err;
        refuse_without_identity(&err);
        while (session->subscriptions)
            subscription_fail(session->subscriptions, &err);
    }
    if (!unchanged)
        start_over(session, true);
    if (session->syncs.count)
        hub_want_round(session->hub);
}

void session_pause(struct session *session)
{
    session->paused = true;
    start_over(session, false);
}

static bool may_subscribe(const struct session *session, const char *query, struct error *err)
{
    long most = session->hub->settings->max_subscriptions;
    if (!session->identity)
        return refuse_without_identity(err);
    if (HASH_COUNT(session->subscriptions) >= most)
        return error_set(err, ERR_TOO_MANY_SUBSCRIPTIONS,
                         "unsubscribe from some, or raise ROWCAST_MAX_SUBSCRIPTIONS",
                         "the socket already has %ld subscriptions", most);
    if (session->query_bytes + strlen(query) > MAX_QUERY_BYTES)
        return error_set(err, ERR_TOO_MANY_SUBSCRIPTIONS, "unsubscribe from some, or shorten them",
                         "the socket's queries would be over %d bytes together", MAX_QUERY_BYTES);
    return true;
}

static void subscribe(struct session *session, const char *id, const char *query, bool listens)
{
    session_unsubscribe(session, id);
    struct error err;
    if (!may_subscribe(session, query, &err)) {
        session->events->failed(session->context, id, &err, error_kinds[err.code].retry);
        return;
    }
    size_t id_len = strlen(id);
    size_t query_size = strlen(query) + 1;
    struct subscription *subscription = mem_alloc(subscription_size(id, query));
    memcpy(subscription->id, id, id_len + 1);
    subscription->query = memcpy(subscription->id + id_len + 1, query, query_size);
    subscription->session = session;
    subscription->listens = listens;
    session->query_bytes += query_size;
    hub_account(session->hub, 0, subscription_size(id, query));
    HASH_ADD_KEYPTR(hh, session->subscriptions, subscription->id, id_len, subscription);
    metric_add(METRIC_SUBSCRIPTIONS, 1);
    delivery_want_view(subscription);
}

void session_subscribe(struct session *session, const char *id, const char *query)
{
    subscribe(session, id, query, false);
}

void session_listen(struct session *session, const char *id, const char *query)
{
    subscribe(session, id, query, true);
}

void session_unsubscribe(struct session *session, const char *id)
{
    struct subscription *subscription;
    HASH_FIND_STR(session->subscriptions, id, subscription);
    if (subscription) {
        subscription_free(subscription);
        delivery_try(session);
    }
}

void session_sync(struct session *session, const char *id)
{
    delivery_add_sync(session, id);
}

/* The table or grant may be newer than the catalog. */
static bool may_be_too_new(const struct error *err)
{
    return err->code == ERR_UNKNOWN_TABLE || err->code == ERR_UNKNOWN_COLUMN ||
           err->code == ERR_UNKNOWN_RELATIONSHIP || err->code == ERR_PERMISSION_DENIED;
}

/* False if it has to wait. */
static bool admit(struct subscription *subscription, uint64_t round)
{
    struct session *session = subscription->session;
    struct hub *hub = session->hub;
    if (subscription->schema_check && (subscription->schema_check > hub->schema_checks_done ||
                                       hub->newest_catalog != hub->catalog))
        return false;

    struct error err;
    struct program *program = program_get(hub, session->identity->role_index, subscription->query,
                                          subscription->listens, &err);
    if (program) {
        subscription->needs_view = false;
        view_subscribe(subscription, program, round);
        program_unref(hub, program);
    } else if (!subscription->schema_check && !subscription->view && may_be_too_new(&err)) {
        subscription->schema_check = hub_want_schema_check(hub);
        return false;
    } else {
        subscription_fail(subscription, &err);
    }
    return true;
}

static void admit_session(struct session *session, uint64_t round)
{
    if (session->overflowed)
        start_over(session, true);
    bool all_admitted = true;
    struct subscription *subscription;
    struct subscription *next;
    HASH_ITER (hh, session->subscriptions, subscription, next)
        if (subscription->needs_view && !session->paused)
            all_admitted &= admit(subscription, round);
    if (all_admitted)
        delivery_leave_admission(session);
    delivery_try(session);
}

static bool is_first_round_of_a_sync(const struct session *session, uint64_t round)
{
    size_t i = session->syncs.count;
    while (i && session->syncs.items[i - 1].asked_round >= round)
        i--;
    return i && session->syncs.items[i - 1].asked_round + 1 == round;
}

/* A sync also covers what capture cannot see of these views. */
static void recheck_now(const struct session *session)
{
    for (const struct subscription *s = session->subscriptions; s; s = s->hh.next)
        if (s->view && !s->listens && program_recheck_us(session->hub, s->view->program))
            view_outdate(s->view, VIEW_URGENT);
}

void sessions_admit(struct hub *hub, uint64_t round)
{
    for (const struct session *session = hub->syncing; session; session = session->syncing_next)
        if (is_first_round_of_a_sync(session, round))
            recheck_now(session);

    /* Changes that came since the snapshot may concern the new views. */
    hub->round_wanted |= hub->admitting && hub->changes_ignored;
    /* A session with a target goes first: new views would keep it from ever reaching one. */
    for (struct session *session = hub->admitting, *next; session; session = next) {
        next = session->admitting_next;
        if (!session->target)
            admit_session(session, round);
    }
}
