#include "realtime/row_events.h"

#include <utlist.h>

enum {
    KEYS_PER_READ = 1000,
    /* These reads cannot leave the round, so a listener that keeps holding it up is dropped. */
    TIMEOUT_MS = 1000,
    SLOW_READ_US = 200000,
    MAX_STRIKES = 3,
};

enum { VERSION_COLUMN = PLAN_FIRST_SORT_COLUMN };

/* A changed key, and the rows that the listener may see under it. */
struct sighting {
    const struct changed_key *key;
    const char *json[MOMENT_COUNT], *version[MOMENT_COUNT];
    UT_hash_handle hh;
};

/* One view's part in a round. */
struct hearing {
    struct hearing *next;
    struct view *view;
    struct arena *arena;
    struct sighting *sightings;
    struct error *failure;
    bool was_slow;
    bool reads_terms;
    struct term_reading terms;
};

struct hearing_read {
    struct hearing *hearing;
    enum moment moment;
};

static void note_failure(struct hearing *hearing, const struct error *err)
{
    if (!hearing->failure)
        hearing->failure = arena_copy(hearing->arena, err, sizeof *err);
}

static const char *copy_value(struct arena *arena, const PGresult *rows, int row, int column)
{
    if (PQgetisnull(rows, row, column))
        return NULL;
    return arena_strndup(arena, PQgetvalue(rows, row, column),
                         (size_t)PQgetlength(rows, row, column));
}

static void on_rows(struct read *read, const struct error *err)
{
    const struct hearing_read *part = read->context;
    struct hearing *hearing = part->hearing;
    if (err) {
        note_failure(hearing, err);
        return;
    }
    hearing->was_slow |= read->cost_us > SLOW_READ_US;
    for (int row = 0; row < PQntuples(read->rows); row++) {
        const char *key = PQgetvalue(read->rows, row, PLAN_KEY_COLUMN);
        struct sighting *sighting;
        HASH_FIND_STR(hearing->sightings, key, sighting);
        if (!sighting)
            continue;
        sighting->json[part->moment] = copy_value(hearing->arena, read->rows, row, PLAN_ROW_COLUMN);
        sighting->version[part->moment] =
            copy_value(hearing->arena, read->rows, row, VERSION_COLUMN);
    }
}

static void on_terms(struct read *read, const struct error *err)
{
    (void)err;
    struct hearing *hearing = read->context;
    term_reading_add(&hearing->terms, read->rows);
}

static void queue_reads(struct hearing *hearing, enum moment moment, struct reader *reader)
{
    struct hearing_read *part = ARENA_NEW(hearing->arena, struct hearing_read, 1);
    *part = (struct hearing_read){hearing, moment};
    const struct changed_key *keys[KEYS_PER_READ];
    const struct sighting *sighting = hearing->sightings;
    do {
        size_t count = 0;
        for (; sighting && count < KEYS_PER_READ; sighting = sighting->hh.next)
            if (moment == NOW || sighting->key->images[BEFORE].presence != ROW_ABSENT)
                keys[count++] = sighting->key;
        /* With no keys, a read still shows whether the query can run. */
        if (!count && moment == BEFORE)
            return;
        if (!reader) {
            struct error err;
            error_fill(&err, ERR_UNAVAILABLE, NULL, "the previous snapshot was lost");
            note_failure(hearing, &err);
            return;
        }
        struct read read = view_keyed_read(hearing->view, hearing->arena, moment, keys, count);
        read.timeout_ms = TIMEOUT_MS;
        read.on_done = on_rows;
        read.context = part;
        reader_add(reader, &read);
    } while (sighting);
}

static void add_sighting(struct hearing *hearing, const struct changed_key *key)
{
    struct sighting *sighting;
    HASH_FIND_STR(hearing->sightings, key->text, sighting);
    if (sighting || !key->kinds)
        return;
    sighting = ARENA_NEW(hearing->arena, struct sighting, 1);
    sighting->key = key;
    HASH_ADD_KEYPTR(hh, hearing->sightings, key->text, strlen(key->text), sighting);
}

static bool has_listeners(const struct view *view)
{
    const struct subscription *subscription = view->subscriptions;
    while (subscription && subscription->fresh_from)
        subscription = subscription->next;
    return subscription != NULL;
}

static void choose_keys(struct hearing *hearing, const struct changeset *changeset)
{
    const struct view *view = hearing->view;
    if (!view->needs_terms) {
        VEC_EACH (key, &view->keys)
            add_sighting(hearing, *key);
        return;
    }
    /* Routing went by terms that no longer hold. */
    const struct changed_table *table = changeset_find(changeset, view->program->plan->table->oid);
    if (!table || !has_listeners(view))
        return;
    if (table->everything) {
        struct error err;
        error_fill(&err, ERR_EVENTS_LOST, NULL, "too much changed");
        note_failure(hearing, &err);
    }
    for (const struct changed_key *key = table->keys; key; key = key->hh.next)
        add_sighting(hearing, key);
}

static void queue_terms(struct hearing *hearing, struct reader *now)
{
    struct view *view = hearing->view;
    struct read read = view_read(view);
    read.one_plan = true;
    read.timeout_ms = TIMEOUT_MS;
    read.on_done = on_terms;
    read.context = hearing;
    /* Terms that drift with the clock would let events slip by. */
    hearing->terms.failed = program_recheck_us(view->hub, view->program) != 0;
    if (!hearing->terms.failed)
        term_reading_queue(&hearing->terms, view->program->reach, read, now);
    hearing->reads_terms = true;
    view->needs_terms = false;
}

struct hearing *row_events_queue(struct hub *hub, struct changeset *changeset, struct reader *now)
{
    struct hearing *hearings = NULL;
    struct hearing **last = &hearings;
    struct view *view;
    DL_FOREACH (hub->views_in[VIEW_KEYED], view) {
        if (!view->program->listens)
            continue;
        struct hearing *hearing = ARENA_NEW(&changeset->arena, struct hearing, 1);
        *hearing = (struct hearing){.view = view_ref(view), .arena = &changeset->arena};
        choose_keys(hearing, changeset);
        queue_reads(hearing, BEFORE, hub->past.reader);
        queue_reads(hearing, NOW, now);
        if (view->needs_terms)
            queue_terms(hearing, now);
        *last = hearing;
        last = &hearing->next;
    }
    return hearings;
}

/* False if the listener has nothing to hear: it never saw the row, or only lost sight of it. */
static bool classify(const struct sighting *sighting, enum change_kind *kind)
{
    const struct changed_key *key = sighting->key;
    if (sighting->json[NOW]) {
        *kind = key->images[BEFORE].presence == ROW_ABSENT ||
                        (!sighting->json[BEFORE] && key->images[BEFORE].presence == ROW_UNKNOWN &&
                         (key->kinds & 1U << CHANGE_INSERT))
                    ? CHANGE_INSERT
                    : CHANGE_UPDATE;
        return !sighting->version[NOW] || !sighting->version[BEFORE] ||
               strcmp(sighting->version[NOW], sighting->version[BEFORE]) != 0;
    }
    *kind = CHANGE_DELETE;
    if (key->images[NOW].presence == ROW_UNKNOWN)
        return sighting->json[BEFORE] && (key->kinds & 1U << CHANGE_DELETE);
    return sighting->json[BEFORE] && key->images[NOW].presence == ROW_ABSENT;
}

static void send_events(const struct hearing *hearing)
{
    const struct plan *plan = hearing->view->program->plan;
    for (const struct sighting *seen = hearing->sightings; seen; seen = seen->hh.next) {
        struct row_event event = {.table = plan->table,
                                  .columns = &plan->event_columns,
                                  .key = seen->key->text,
                                  .row = seen->json[NOW],
                                  .old_row = seen->json[BEFORE]};
        if (!classify(seen, &event.kind))
            continue;
        for (const struct subscription *s = hearing->view->subscriptions; s; s = s->next)
            if (!s->fresh_from)
                s->session->events->row_changed(s->session->context, s->id, &event);
    }
}

static void welcome_listeners(struct view *view)
{
    for (struct subscription *s = view->subscriptions; s; s = s->next) {
        if (s->awaits_listening)
            s->session->events->listening(s->session->context, s->id);
        s->awaits_listening = false;
        s->has_worked = true;
        s->fresh_from = 0;
    }
}

static bool can_go_on(const struct hearing *hearing, struct error *err)
{
    struct view *view = hearing->view;
    const struct hub *hub = view->hub;
    view->strikes = hearing->was_slow ? view->strikes + 1 : 0;
    if (view->strikes >= MAX_STRIKES)
        return error_set(err, ERR_QUERY_TIMEOUT, "make the table's policies or the filter cheaper",
                         "reading the changed rows of %s takes too long",
                         view->program->plan->table->name);
    if (!past_is_possible(&hub->past))
        return error_set(err, ERR_UNSUPPORTED, "raise ROWCAST_POOL_SIZE, or the pooler's pool size",
                         "row events need %d database connections", PAST_POOL_SIZE);
    if (!hub->past.reader || !program_is_covered(hub, view->program))
        return error_set(err, ERR_EVENTS_LOST, "subscribe again shortly",
                         "changes to %s cannot be followed just now",
                         view->program->plan->table->name);
    return true;
}

static void fail_hearing(struct view *view, const struct error *cause)
{
    struct error lost;
    error_fill(&lost, ERR_EVENTS_LOST, "subscribe again, and read the table",
               "the changed rows of %s could not be read (%s)", view->program->plan->table->name,
               error_kinds[cause->code].name);
    hub_want_schema_check(view->hub);
    view_fail_listeners(view, &lost);
    if (view->state != VIEW_ENDED)
        view_fail(view, cause);
}

static void conclude(struct hearing *hearing)
{
    struct view *view = hearing->view;
    struct error err;
    if (hearing->failure) {
        fail_hearing(view, hearing->failure);
        return;
    }
    send_events(hearing);
    if (!can_go_on(hearing, &err)) {
        view_fail(view, &err);
        return;
    }
    if (hearing->reads_terms)
        view_set_terms(view, &hearing->terms);
    welcome_listeners(view);
    view_mark_stale(view, false);
    view_set_state(view, VIEW_CURRENT);
    if (view->needs_terms)
        view_outdate(view, VIEW_URGENT);
}

void row_events_send(struct hearing *hearings)
{
    for (struct hearing *hearing = hearings; hearing; hearing = hearing->next) {
        if (hearing->view->state != VIEW_ENDED)
            conclude(hearing);
        HASH_CLEAR(hh, hearing->sightings);
        term_reading_fini(&hearing->terms);
        view_unref(hearing->view);
    }
}
