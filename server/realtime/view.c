#include "realtime/view.h"

#include "base/clock.h"
#include "base/metrics.h"
#include "base/quote.h"
#include "query/refusal.h"

#include <assert.h>
#include <utlist.h>

enum { FEW_KEYS = 32, MAX_KEYS = 5000 };

struct view *view_ref(struct view *view)
{
    view->refs++;
    return view;
}

void view_unref(struct view *view)
{
    if (--view->refs)
        return;
    result_fini(&view->result, &view->hub->holders);
    terms_fini(&view->terms, view->hub);
    program_unref(view->hub, view->program);
    identity_unref(view->identity);
    VEC_FINI(&view->keys);
    free(view);
}

void view_mark_stale(struct view *view, bool is_stale)
{
    struct hub *hub = view->hub;
    hub->stale_views += (size_t)is_stale - view->is_stale;
    if (view->is_stale && !hub->stale_views)
        hub_nudge(hub);
    view->is_stale = is_stale;
}

void view_set_state(struct view *view, enum view_state state)
{
    assert(view->state != VIEW_ENDED);
    int more_behind = (view->state == VIEW_CURRENT) - (state == VIEW_CURRENT);
    DL_DELETE(view->hub->views_in[view->state], view);
    DL_APPEND(view->hub->views_in[state], view);
    view->state = state;
    if (state != VIEW_KEYED)
        view->keys.count = 0;
    if (!view->keys.count && view->keys.cap > FEW_KEYS)
        VEC_FINI(&view->keys);
    if (!more_behind)
        return;
    metric_add(METRIC_VIEWS_BEHIND, more_behind);
    struct subscription *subscription;
    DL_FOREACH (view->subscriptions, subscription) {
        subscription->session->behind += more_behind;
        if (state == VIEW_CURRENT)
            delivery_try(subscription->session);
    }
}

static bool is_slow(const struct view *view)
{
    if (view->reload_cost_us)
        return view->reload_cost_us >= SLOW_RELOAD_US;
    return view->subscriptions->session->is_costly;
}

void view_outdate(struct view *view, enum view_state queue)
{
    if (view->program->listens) {
        view->needs_terms = true;
        if (view->state == VIEW_CURRENT)
            view_set_state(view, VIEW_KEYED);
    } else if (view->state == VIEW_RELOADING) {
        view->reload_again = true;
    } else if (view->state <= VIEW_KEYED || view->state == VIEW_CATCHING_UP) {
        view->state_since_us = clock_us();
        view_set_state(view, is_slow(view) ? VIEW_SLOW : queue);
    }
}

/* A key costs a microsecond or two. */
static bool reload_is_cheaper(const struct view *view)
{
    size_t keys = view->keys.count;
    return keys > MAX_KEYS || (keys > FEW_KEYS && (int64_t)keys > view->reload_cost_us);
}

void view_give_key(struct view *view, const struct changed_key *key)
{
    if (view->state != VIEW_KEYED)
        view_set_state(view, VIEW_KEYED);
    if (!view->keys.count || view->keys.items[view->keys.count - 1] != key)
        VEC_PUSH(&view->keys, key);
    if (!view->program->listens && reload_is_cheaper(view))
        view_outdate(view, VIEW_URGENT);
}

static void account(struct view *view)
{
    size_t bytes = sizeof *view + view->result.bytes +
                   view->terms.token_count * sizeof(struct term_token) +
                   view->terms.posting_count * sizeof(struct posting);
    hub_account(view->hub, view->held_bytes, bytes);
    view->held_bytes = bytes;
}

static struct view *view_new(struct hub *hub, struct program *program, struct identity *identity,
                             uint64_t digest)
{
    struct view *view = mem_alloc(sizeof *view);
    *view = (struct view){.refs = 1, .hub = hub, .digest = digest, .program = program_ref(program)};
    /* With no claims, a read fails, and does not leak, if row security has just been enabled. */
    view->identity = program->reach->shared
                         ? identity_new(identity->role, identity->role_index, "", 0)
                         : identity_ref(identity);
    HASH_ADD(hh, hub->views, digest, sizeof digest, view);
    DL_APPEND(hub->views_in[VIEW_CURRENT], view);
    metric_set(METRIC_VIEWS, (int64_t)++hub->view_count);
    return view;
}

/* A socket can close with millions of rows, so they are freed over many turns of the loop. */
static void view_end(struct view *view)
{
    struct hub *hub = view->hub;
    view_set_state(view, VIEW_CURRENT);
    DL_DELETE(hub->views_in[VIEW_CURRENT], view);
    HASH_DEL(hub->views, view);
    view->state = VIEW_ENDED;
    view_mark_stale(view, false);
    DL_APPEND(hub->views_in[VIEW_ENDED], view);
    ev_timer_start(hub->loop, &hub->sweeper);
    metric_set(METRIC_VIEWS, (int64_t)--hub->view_count);
}

bool views_sweep(struct hub *hub, size_t most_rows)
{
    for (size_t rows = 0; hub->views_in[VIEW_ENDED] && rows < most_rows;) {
        struct view *view = hub->views_in[VIEW_ENDED];
        DL_DELETE(hub->views_in[VIEW_ENDED], view);
        rows += view->result.count + view->terms.posting_count;
        hub_account(hub, view->held_bytes, 0);
        view_unref(view);
    }
    return hub->views_in[VIEW_ENDED];
}

static bool is_view_of(const struct view *view, const struct program *program, const char *claims)
{
    return strcmp(view->identity->claims, claims) == 0 &&
           strcmp(view->program->query, program->query) == 0;
}

void view_subscribe(struct subscription *subscription, struct program *program, uint64_t round)
{
    struct session *session = subscription->session;
    bool was_listening = program->listens && subscription->view && !subscription->fresh_from;
    view_unsubscribe(subscription);

    const char *claims = program->reach->shared ? "" : session->identity->claims;
    uint64_t digest = hash_more(program->digest, claims, strlen(claims));
    struct view *view;
    HASH_FIND(hh, session->hub->views, &digest, sizeof digest, view);
    /* Who shares a view is too grave to rest on a hash. */
    if (!view || !is_view_of(view, program, claims))
        view = view_new(session->hub, program, session->identity, digest);

    DL_APPEND(view->subscriptions, subscription);
    view->subscription_count++;
    subscription->view = view;
    subscription->fresh_from = was_listening ? 0 : round;
    subscription->awaits_listening = program->listens;
    session->behind += view->state != VIEW_CURRENT;
    view_outdate(view, view->reload_cost_us ? VIEW_URGENT : VIEW_BULK);
}

void view_unsubscribe(struct subscription *subscription)
{
    struct view *view = subscription->view;
    if (!view)
        return;
    delivery_unstage(subscription);
    delivery_reload_ended(subscription, true);
    subscription->session->behind -= view->state != VIEW_CURRENT && !subscription->is_deferred;
    subscription->is_deferred = false;
    subscription->view = NULL;
    DL_DELETE(view->subscriptions, subscription);
    if (--view->subscription_count == 0)
        view_end(view);
}

void subscription_free(struct subscription *subscription)
{
    view_unsubscribe(subscription);
    HASH_DEL(subscription->session->subscriptions, subscription);
    subscription->session->query_bytes -= strlen(subscription->query) + 1;
    hub_account(subscription->session->hub,
                subscription_size(subscription->id, subscription->query), 0);
    metric_add(METRIC_SUBSCRIPTIONS, -1);
    free(subscription);
}

void subscription_fail(struct subscription *subscription, const struct error *err)
{
    struct session *session = subscription->session;
    /* A migration may be half way: what it took away can come back. */
    bool schema_moved = err->code == ERR_UNKNOWN_TABLE && subscription->has_worked;
    session->events->failed(session->context, subscription->id, err,
                            error_kinds[err->code].retry || schema_moved);
    subscription_free(subscription);
}

void view_fail(struct view *view, const struct error *err)
{
    struct error told = *err;
    refusal_explain(view->hub->catalog, view->hub->settings, &told);
    struct subscription *subscription;
    struct subscription *next;
    DL_FOREACH_SAFE (view->subscriptions, subscription, next) {
        struct session *session = subscription->session;
        subscription_fail(subscription, &told);
        delivery_try(session);
    }
}

void view_fail_listeners(struct view *view, const struct error *err)
{
    struct subscription *subscription;
    struct subscription *next;
    DL_FOREACH_SAFE (view->subscriptions, subscription, next)
        if (!subscription->fresh_from)
            subscription_fail(subscription, err);
}

static bool awaits_rows_of(const struct subscription *subscription, uint64_t round)
{
    return subscription->fresh_from && subscription->fresh_from <= round;
}

struct edition view_next_edition(const struct view *view, uint64_t round, bool is_whole)
{
    struct edition edition = {.round = round};
    for (const struct subscription *s = view->subscriptions; s; s = s->next) {
        edition.wants_rows |= is_whole && awaits_rows_of(s, round);
        edition.wants_patch |= !s->fresh_from;
    }
    return edition;
}

void view_publish(struct view *view, struct edition *edition)
{
    for (struct subscription *s = view->subscriptions; s; s = s->next) {
        if (edition->patch && !s->fresh_from) {
            delivery_stage(s, edition->patch, edition->round);
        } else if (edition->rows && awaits_rows_of(s, edition->round)) {
            delivery_stage(s, edition->rows, edition->round);
            s->fresh_from = 0;
        }
    }
    result_commit(&view->result, &edition->draft, &view->hub->holders, view);
    account(view);
}

void view_set_terms(struct view *view, struct term_reading *reading)
{
    terms_set(&view->terms, view->hub, view, view->program->reach, reading);
    account(view);
}

struct read view_read(const struct view *view)
{
    return (struct read){.identity = view->identity,
                         .fresh_plans = view->program->reach->fresh_plans,
                         .isolated = view->program->reach->sets_settings,
                         .versions = view->program->reach->versions,
                         .waits_for_locks = view->program->reach->traps_errors,
                         .lock_sql = view->program->reach->lock_sql,
                         .storage = view->program->storage};
}

static bool are_located(const struct view *view, enum moment moment,
                        const struct changed_key *const *keys, size_t key_count)
{
    for (size_t i = 0; i < key_count; i++) {
        const struct image *image = &keys[i]->images[moment];
        if (keys[i]->round != view->hub->rounds_started || image->presence == ROW_UNKNOWN)
            return false;
    }
    return true;
}

struct read view_keyed_read(const struct view *view, struct arena *arena, enum moment moment,
                            const struct changed_key *const *keys, size_t key_count)
{
    const struct plan *plan = view->program->plan;
    bool by_address = plan->addressed_sql && are_located(view, moment, keys, key_count);
    struct buf array = {0};
    buf_add_str(&array, "{}");
    for (size_t i = 0; i < key_count; i++) {
        const char *text = by_address ? keys[i]->images[moment].address : keys[i]->text;
        if (text)
            quote_array_append(&array, text);
    }

    const char **params = ARENA_NEW(arena, const char *, (size_t)plan->param_count + 1);
    for (int i = 0; i < plan->param_count; i++)
        params[i] = plan->params[i];
    params[plan->param_count] = arena_strndup(arena, array.data, array.len);
    buf_fini(&array);

    struct read read = view_read(view);
    read.statement =
        (struct db_statement){.sql = by_address ? plan->addressed_sql : plan->keyed_sql,
                              .params = params,
                              .param_count = plan->param_count + 1};
    read.one_plan = true;
    read.expected_us = (int64_t)key_count * 10;
    metric_add(METRIC_KEYED_READS, 1);
    return read;
}

static bool has_same_storage(const struct table *a, const struct table *b)
{
    return a->storage_count == b->storage_count &&
           memcmp(a->storage, b->storage, a->storage_count * sizeof(Oid)) == 0;
}

/* Until the catalog showed the new policies, the old ones' routes may have kept rows away. */
static bool policies_moved(const struct reach *old, const struct reach *new)
{
    return old->rules_version && old->rules_version != new->rules_version;
}

/* Whether identity matters has changed, so its subscribers must be grouped anew. */
static void regroup(struct view *view)
{
    view_outdate(view, VIEW_BULK);
    for (struct subscription *s = view->subscriptions; s; s = s->next) {
        s->session->target = 0;
        delivery_want_view(s);
    }
}

void view_recompile(struct view *view)
{
    struct hub *hub = view->hub;
    struct program *old = view->program;
    struct error err;
    struct program *program =
        program_get(hub, view->identity->role_index, old->query, old->listens, &err);
    if (!program) {
        view_fail(view, &err);
        return;
    }
    if (old->listens && !has_same_storage(old->plan->table, program->plan->table)) {
        error_fill(&err, ERR_EVENTS_LOST, "subscribe again, and read the table",
                   "table %s was replaced or repartitioned", old->plan->table->name);
        view_fail(view, &err);
    } else if (old->listens && policies_moved(old->reach, program->reach)) {
        error_fill(&err, ERR_EVENTS_LOST, "subscribe again, and read the table",
                   "the policies of %s changed", old->plan->table->name);
        view_fail(view, &err);
    } else if (program->reach->shared != old->reach->shared) {
        regroup(view);
    } else {
        view->program = program_ref(program);
        if (program->meaning != old->meaning)
            view_outdate(view, VIEW_BULK);
        program_unref(hub, old);
    }
    program_unref(hub, program);
}
