#include "realtime/router.h"

#include "realtime/view.h"

#include <utlist.h>

enum { MAX_HISTORY_KEYS = 500000 };

struct routing {
    struct hub *hub;
    const struct changeset *changeset;
    bool is_replay;
    const struct changed_table *table;
    const struct changed_key *key;
    VEC(struct view *) deafened; /* listening views that lost events; failed once routing is over */
};

static bool takes_part(const struct routing *routing, const struct view *view)
{
    bool is_open = view->state == VIEW_CATCHING_UP || view->state == VIEW_KEYED ||
                   (view->state == VIEW_CURRENT && !routing->is_replay);
    return is_open && view->read_round < routing->changeset->round &&
           !(routing->is_replay && view->program->listens);
}

/* Whether the key changed as far as this view can tell: itself, or in a row that it embeds. */
static bool is_changed_for(const struct view *view, const struct changed_key *key)
{
    const struct plan *plan = view->program->plan;
    for (size_t i = 0; !key->kinds && i < plan->link_count; i++)
        if (plan->links[i].roots_sql && (key->links & link_bit(hash_str(plan->links[i].roots_sql))))
            return true;
    return key->kinds != 0;
}

/* A result knows the rows that it loses by their keys. A listener's delete needs the old row. */
static bool looks_at(const struct view *view, const struct watch *watch,
                     const struct changed_key *key, enum moment moment)
{
    if (watch->kind == WATCH_LINK || key->images[moment].presence == ROW_ABSENT)
        return false;
    if (watch->kind == WATCH_RESULT || moment == NOW)
        return true;
    return view->program->listens && key->images[NOW].presence != ROW_PRESENT;
}

static void offer(const struct routing *routing, struct view *view, enum moment moment)
{
    const struct changed_key *key = routing->key;
    if (!is_changed_for(view, key))
        return;
    const struct reach *reach = view->program->reach;
    for (const struct watch *watch = reach->watches; watch < reach->watches + reach->watch_count;
         watch++) {
        if (!takes_part(routing, view) || watch->table->oid != routing->table->oid ||
            !looks_at(view, watch, key, moment) ||
            !terms_admit(&view->terms, watch->route, &key->images[moment]))
            continue;
        if (watch->kind == WATCH_ROWS)
            view_give_key(view, key);
        else
            view_outdate(view, VIEW_URGENT);
    }
}

static void offer_to_all(const struct routing *routing, const struct postings *index, uint64_t hash,
                         enum moment moment)
{
    POSTINGS_EACH (posting, index, hash)
        if (takes_part(routing, posting->view))
            offer(routing, posting->view, moment);
}

static void route_image(const struct routing *routing, uint64_t table, enum moment moment)
{
    const struct hub *hub = routing->hub;
    const struct image *image = &routing->key->images[moment];
    if (image->presence == ROW_ABSENT)
        return;
    if (image->presence == ROW_UNKNOWN && (moment == NOW || routing->table->has_past)) {
        offer_to_all(routing, &hub->watchers, table, moment);
        return;
    }
    offer_to_all(routing, &hub->awaiters, table, moment);
    for (size_t i = 0; i < image->token_count; i++)
        offer_to_all(routing, &hub->awaiters,
                     token_hash(table, image->tokens[i].facet, image->tokens[i].token), moment);
}

static void route_key(const struct routing *routing, uint64_t table)
{
    POSTINGS_EACH (posting, &routing->hub->holders, routing->key->hash) {
        struct view *view = posting->view;
        if (!takes_part(routing, view) || !is_changed_for(view, routing->key))
            continue;
        if (view->program->plan->keyed_sql)
            view_give_key(view, routing->key);
        else
            view_outdate(view, VIEW_URGENT);
    }
    if (routing->key->needs_locating) {
        route_image(routing, table, NOW);
        route_image(routing, table, BEFORE);
    }
}

/* `table` is the one whose changes are unknown, or ALL_TABLES. */
static void lose_track(struct routing *routing, struct view *view, Oid table)
{
    if (!takes_part(routing, view))
        return;
    view_outdate(view, VIEW_BULK);
    if (view->program->listens && (table == ALL_TABLES || table == view->program->plan->table->oid))
        VEC_PUSH(&routing->deafened, view_ref(view));
}

static void route_table(struct routing *routing)
{
    const struct changed_table *changed = routing->table;
    uint64_t table = table_hash(changed->oid);
    if (changed->everything || changed->links_unknown)
        POSTINGS_EACH (posting, &routing->hub->watchers, table)
            if (changed->everything || posting->view->program->plan->link_count)
                lose_track(routing, posting->view, changed->oid);
    for (routing->key = changed->keys; routing->key; routing->key = routing->key->hh.next)
        route_key(routing, table);
}

static void route_changeset(struct routing *routing, const struct changeset *changeset)
{
    routing->changeset = changeset;
    if (changeset->everything)
        for (struct view *view = routing->hub->views; view; view = view->hh.next)
            lose_track(routing, view, ALL_TABLES);
    for (routing->table = changeset->tables; routing->table;
         routing->table = routing->table->hh.next)
        route_table(routing);
}

static uint64_t earliest_read(const struct view *views)
{
    uint64_t earliest = UINT64_MAX;
    for (const struct view *view = views; view; view = view->next)
        if (view->read_round < earliest)
            earliest = view->read_round;
    return earliest;
}

static void tell_deafened(struct view *view)
{
    struct error err;
    error_fill(&err, ERR_EVENTS_LOST, "subscribe again, and read the table",
               "changes to %s could not be listed row by row", view->program->plan->table->name);
    view_fail_listeners(view, &err);
    view_unref(view);
}

void route_round(struct hub *hub, const struct changeset *changeset)
{
    struct routing routing = {.hub = hub, .is_replay = true};
    uint64_t earliest = earliest_read(hub->views_in[VIEW_CATCHING_UP]);
    for (const struct changeset *missed = hub->history; missed; missed = missed->next)
        if (missed->round > earliest)
            route_changeset(&routing, missed);

    routing.is_replay = false;
    route_changeset(&routing, changeset);
    while (hub->views_in[VIEW_CATCHING_UP])
        view_set_state(hub->views_in[VIEW_CATCHING_UP], VIEW_CURRENT);
    VEC_EACH (view, &routing.deafened)
        tell_deafened(*view);
    VEC_FINI(&routing.deafened);
}

static void drop_oldest(struct hub *hub)
{
    struct changeset *oldest = hub->history;
    hub->history_keys -= changeset_key_count(oldest);
    DL_DELETE(hub->history, oldest);
    changeset_free(oldest);
}

void history_add(struct hub *hub, struct changeset *changeset)
{
    if (changeset_is_empty(changeset)) {
        changeset_free(changeset);
        return;
    }
    DL_APPEND(hub->history, changeset);
    hub->history_keys += changeset_key_count(changeset);
}

void history_trim(struct hub *hub)
{
    if (!hub->history)
        return;
    uint64_t reloading = earliest_read(hub->views_in[VIEW_RELOADING]);
    uint64_t catching_up = earliest_read(hub->views_in[VIEW_CATCHING_UP]);
    while (hub->history && hub->history->round <= reloading && hub->history->round <= catching_up)
        drop_oldest(hub);
    if (hub->history_keys <= MAX_HISTORY_KEYS)
        return;
    while (hub->history)
        drop_oldest(hub);
    struct changeset *everything = changeset_new(hub, hub->rounds_finished, NULL);
    everything->everything = true;
    history_add(hub, everything);
}

bool history_has_rounds_after(const struct hub *hub, uint64_t round)
{
    return hub->history && hub->history->prev->round > round;
}
