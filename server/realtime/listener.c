#include "realtime/listener.h"

#include "base/metrics.h"
#include "query/partitions.h"
#include "query/refusal.h"

#include <assert.h>
#include <utlist.h>

enum {
    KEYS_PER_READ = 1000,
    TIMEOUT_MS = 1000,
    MAX_EVENTS = 2000000, /* of one round: for each group, its keys times its listeners */
    VERSION_COLUMN = PLAN_FIRST_SORT_COLUMN,
};

struct listener {
    struct listeners *listeners;
    const struct listener_events *events;
    void *context;
    struct identity *identity;
    struct user *user;

    /* It stays in its group while it waits for another, or the events between would be lost. */
    struct listener_group *group;
    struct listener *prev, *next;
    struct listener *prev_admitting, *next_admitting;
    uint64_t schema_check; /* see struct query_request */

    bool is_promised; /* it has been told that it is listening, so it must miss nothing */
    bool awaits_listening;
    bool has_failed;
    char query[];
};

struct listener_group {
    int refs; /* one while it has listeners, and one for a round's read */
    struct listeners *owner;
    struct query_as as;
    struct listener *listeners;
    size_t listener_count;

    struct route_entry route;
    bool needs_terms;   /* until it has them, routing cannot be trusted to find its keys */
    struct user *payer; /* of its few bytes; each listener pays its part of the time */
    size_t bytes;

    struct listener_group *prev_due, *next_due;
    UT_hash_handle hh;
};

/* A changed key, and the rows that the group may see under it. */
struct row_versions {
    const struct changed_key *key;
    const char *json[MOMENT_COUNT], *version[MOMENT_COUNT];
    UT_hash_handle hh;
};

/* One group's part in a round. */
struct group_read {
    struct listener_group *group;
    struct changeset *changeset;
    struct row_versions *rows;
    struct error *failure;
    int64_t cost_us; /* of its slowest statement, so that a large write is not held against it */
    bool reads_terms;
    struct term_reading terms;

    /* How far queueing has come: in the routed keys or, if it reads terms, in all of the table's.
     */
    size_t next_routed;
    const struct changed_key *next_key;
    bool is_queued, is_sending;

    struct group_read *prev, *next;
};

/* The context of one of its statements. */
struct group_statement {
    struct group_read *read;
    enum moment moment;
};

/* Groups */

static void make_due(struct listener_group *group)
{
    if (!group->prev_due)
        DL_APPEND2(group->owner->due, group, prev_due, next_due);
}

static void make_undue(struct listener_group *group)
{
    if (group->prev_due)
        DL_DELETE2(group->owner->due, group, prev_due, next_due);
    group->prev_due = NULL;
}

static void want_terms(struct listener_group *group)
{
    group->needs_terms = true;
    make_due(group);
}

static void set_payer_and_size(struct listener_group *group, struct user *payer, size_t bytes)
{
    user_resize(group->payer, group->bytes, 0);
    user_resize(user_ref(payer), 0, bytes);
    user_unref(group->payer);
    group->payer = payer;
    group->bytes = bytes;
}

/* Takes `as`. */
static struct listener_group *group_new(struct listeners *listeners, struct query_as as,
                                        struct user *payer)
{
    struct listener_group *group = mem_alloc(sizeof *group);
    *group = (struct listener_group){
        .refs = 1,
        .owner = listeners,
        .as = as,
        .route = {.plan = as.query->plan, .reach = as.query->reach, .max_keys = SIZE_MAX},
        .payer = user_ref(payer)};
    router_add(&listeners->router, &group->route);
    route_entry_open(&group->route, MISSED_NOTHING);
    HASH_ADD(hh, listeners->groups, as.digest, sizeof as.digest, group);
    metric_add(METRIC_VIEWS, 1);
    return group;
}

static struct listener_group *group_ref(struct listener_group *group)
{
    group->refs++;
    return group;
}

static void group_unref(struct listener_group *group)
{
    if (--group->refs)
        return;
    router_remove(&group->owner->router, &group->route);
    query_as_fini(&group->as);
    user_resize(group->payer, group->bytes, 0);
    user_unref(group->payer);
    free(group);
}

static void leave_group(struct listener *listener)
{
    struct listeners *listeners = listener->listeners;
    struct listener_group *group = listener->group;
    if (!group)
        return;
    if (listeners->next_listener == listener) {
        listeners->next_listener = listener->next;
        listeners->next_row = NULL;
    }
    DL_DELETE(group->listeners, listener);
    listener->group = NULL;
    if (--group->listener_count)
        return;

    make_undue(group);
    router_close(&listeners->router, &group->route);
    HASH_DEL(listeners->groups, group);
    metric_add(METRIC_VIEWS, -1);
    group_unref(group);
}

static void join_group(struct listener *listener, struct compiled_query *query)
{
    struct listeners *listeners = listener->listeners;
    leave_group(listener);

    struct query_as as = query_as_for(query, listener->identity);
    struct listener_group *group;
    HASH_FIND(hh, listeners->groups, &as.digest, sizeof as.digest, group);
    if (group && query_as_equals(&group->as, &as))
        query_as_fini(&as);
    else
        group = group_new(listeners, as, listener->user);
    if (group->payer != listener->user)
        set_payer_and_size(group, &listener->user->users->shared, group->bytes);

    DL_APPEND(group->listeners, listener);
    group->listener_count++;
    listener->group = group;
    listener->awaits_listening = true;
    want_terms(group);
}

/* Listeners */

static size_t listener_size(const char *query)
{
    return sizeof(struct listener) + strlen(query) + 1;
}

static void want_admission(struct listener *listener)
{
    if (!listener->prev_admitting)
        DL_APPEND2(listener->listeners->admitting, listener, prev_admitting, next_admitting);
    listener->schema_check = 0;
    agenda_want_round(listener->listeners->agenda);
}

static void leave_admission(struct listener *listener)
{
    if (listener->prev_admitting)
        DL_DELETE2(listener->listeners->admitting, listener, prev_admitting, next_admitting);
    listener->prev_admitting = NULL;
}

struct listener *listener_new(struct listeners *listeners, const char *query,
                              struct identity *identity, struct user *user,
                              const struct listener_events *events, void *context,
                              struct error *err)
{
    if (users_are_over_memory(user->users)) {
        error_fill(err, ERR_SERVER_FULL, "add an instance, or raise ROWCAST_MAX_TOTAL_RESULT_BYTES",
                   "the server has no more memory for subscriptions");
        return NULL;
    }
    if (!user_add_subscription(user, listener_size(query), err))
        return NULL;

    struct listener *listener = mem_alloc(listener_size(query));
    *listener = (struct listener){listeners, events, context, identity_ref(identity),
                                  .user = user_ref(user)};
    memcpy(listener->query, query, strlen(query) + 1);
    want_admission(listener);
    return listener;
}

void listener_free(struct listener *listener)
{
    if (!listener)
        return;
    leave_admission(listener);
    leave_group(listener);
    user_remove_subscription(listener->user, listener_size(listener->query));
    user_unref(listener->user);
    identity_unref(listener->identity);
    free(listener);
}

bool listener_identify(struct listener *listener, struct identity *identity, struct user *user,
                       struct error *err)
{
    if (user != listener->user) {
        if (!user_add_subscription(user, listener_size(listener->query), err))
            return false;
        user_remove_subscription(listener->user, listener_size(listener->query));
        user_unref(listener->user);
        listener->user = user_ref(user);
    }

    identity_unref(listener->identity);
    listener->identity = identity_ref(identity);
    if (!listener->has_failed)
        want_admission(listener);
    return true;
}

static void listener_fail(struct listener *listener, const struct error *err)
{
    leave_admission(listener);
    leave_group(listener);
    listener->has_failed = true;
    listener->events->failed(listener->context, err);
}

static void group_fail(struct listener_group *group, const struct error *err, bool only_promised)
{
    struct error told = *err;
    refusal_explain(group->owner->queries->catalog, group->owner->queries->settings, &told);
    struct listener *listener, *next;
    DL_FOREACH_SAFE (group->listeners, listener, next)
        if (listener->is_promised || !only_promised)
            listener_fail(listener, &told);
}

/* Those that are only now joining were promised nothing, and stay. */
static void group_lose_events(struct listener_group *group, const char *why)
{
    struct error err;
    error_fill(&err, ERR_EVENTS_LOST, "subscribe again, and read the table", "changes to %s %s",
               group->as.query->plan->table->name, why);
    group_fail(group, &err, true);
}

static void admit(struct listener *listener)
{
    struct query_request request = {listener->query, true, listener->identity->role_index,
                                    listener->user,
                                    listener->group ? NULL : &listener->schema_check};
    struct compiled_query *query;
    struct error err;
    enum compile_outcome outcome =
        query_cache_get(listener->listeners->queries, &request, &query, &err);
    if (outcome == COMPILE_REFUSED)
        listener_fail(listener, &err);
    if (outcome != COMPILE_DONE)
        return;

    leave_admission(listener);
    if (user_check_memory(listener->user, &err))
        join_group(listener, query);
    else
        listener_fail(listener, &err);
    compiled_query_unref(query);
}

/* Invariant 1: one that has changed its identity is never left in its old group for this round. */
void listeners_admit(struct listeners *listeners)
{
    struct agenda *agenda = listeners->agenda;
    /* Changes that came since the snapshot may concern the new groups. */
    if (listeners->admitting && agenda->changes_ignored)
        agenda_want_round(agenda);

    struct listener *listener, *next;
    DL_FOREACH_SAFE2 (listeners->admitting, listener, next, next_admitting) {
        if (listener->group || agenda_has_time(agenda))
            admit(listener);
        else
            agenda_want_round(agenda);
    }
}

/* Upkeep */

static bool has_same_storage(const struct table *a, const struct table *b)
{
    return a->storage_count == b->storage_count &&
           memcmp(a->storage, b->storage, a->storage_count * sizeof(Oid)) == 0;
}

static bool check_continuity(const struct compiled_query *old, const struct compiled_query *new,
                             struct error *err)
{
    static const char hint[] = "subscribe again, and read the table";
    const char *table = old->plan->table->name;
    if (!has_same_storage(old->plan->table, new->plan->table))
        return error_set(err, ERR_EVENTS_LOST, hint, "table %s was replaced or repartitioned",
                         table);

    /* Until the catalog showed the new policies, the old ones' routes may have kept rows away. */
    if (old->reach->rules_version && old->reach->rules_version != new->reach->rules_version)
        return error_set(err, ERR_EVENTS_LOST, hint, "the policies of %s changed", table);
    return true;
}

static void renew_query(struct listener_group *group)
{
    struct compiled_query *old = group->as.query;
    struct error err;
    struct compiled_query *query = compiled_query_renew(old, &err);
    if (!query || !check_continuity(old, query, &err)) {
        group_fail(group, &err, false);
    } else if (!compiled_queries_share_alike(old, query)) {
        /* Claims have come to matter, or ceased to, so the listeners belong in other groups. */
        for (struct listener *listener = group->listeners; listener; listener = listener->next)
            want_admission(listener);
    } else {
        group->as.query = compiled_query_ref(query);
        group->route.plan = query->plan;
        group->route.reach = query->reach;
        if (query->meaning != old->meaning)
            want_terms(group);
        compiled_query_unref(old);
    }
    if (query)
        compiled_query_unref(query);
}

void listeners_renew_queries(struct listeners *listeners)
{
    struct listener_group *group, *next;
    HASH_ITER (hh, listeners->groups, group, next)
        renew_query(group);
}

void listeners_recheck(struct listeners *listeners)
{
    for (struct listener_group *group = listeners->groups; group; group = group->hh.next)
        if (!compiled_query_is_covered(group->as.query))
            want_terms(group);
}

/* Routing */

void listeners_begin_routing(struct listeners *listeners, const struct changeset *changeset)
{
    assert(!listeners->reads);
    listeners->event_count = 0;
    router_begin(&listeners->router, NULL, changeset);
}

bool listeners_route(struct listeners *listeners)
{
    struct router *router = &listeners->router;
    while (router_is_busy(router) && agenda_has_time(listeners->agenda))
        router_route_some(router);
    if (router_is_busy(router))
        return false;

    for (struct route_entry *entry; (entry = router_take_routed(router));) {
        struct listener_group *group = CONTAINER_OF(entry, struct listener_group, route);
        group->needs_terms |= entry->routed != ROUTED_KEYS;
        make_due(group);
    }
    return true;
}

/* Reading */

static void note_failure(struct group_read *read, const struct error *err)
{
    if (!read->failure)
        read->failure = arena_copy(&read->changeset->arena, err, sizeof *err);
}

static const char *copy_value(struct arena *arena, const PGresult *rows, int row, int column)
{
    if (PQgetisnull(rows, row, column))
        return NULL;
    return arena_strndup(arena, PQgetvalue(rows, row, column),
                         (size_t)PQgetlength(rows, row, column));
}

static bool is_wanted(const struct read *statement)
{
    const struct group_read *read = ((const struct group_statement *)statement->context)->read;
    return read->group->listeners && !read->failure;
}

static void on_rows(struct read *statement, const struct error *err)
{
    const struct group_statement *part = statement->context;
    struct group_read *read = part->read;
    struct arena *arena = &read->changeset->arena;
    if (err) {
        note_failure(read, err);
        return;
    }

    if (statement->cost_us > read->cost_us)
        read->cost_us = statement->cost_us;
    for (int at = 0; at < PQntuples(statement->rows); at++) {
        struct row_versions *row;
        HASH_FIND_STR(read->rows, PQgetvalue(statement->rows, at, PLAN_KEY_COLUMN), row);
        if (!row)
            continue;
        row->json[part->moment] = copy_value(arena, statement->rows, at, PLAN_ROW_COLUMN);
        row->version[part->moment] = copy_value(arena, statement->rows, at, VERSION_COLUMN);
    }
}

static void on_terms(struct read *statement, const struct error *err)
{
    (void)err;
    struct group_read *read = statement->context;
    term_reading_add(&read->terms, statement->rows);
}

static void queue_statement(struct group_read *read, enum moment moment, struct reader *reader,
                            const struct changed_key *const *keys, size_t key_count)
{
    struct group_statement *part = ARENA_NEW(&read->changeset->arena, struct group_statement, 1);
    *part = (struct group_statement){read, moment};
    struct read statement =
        query_as_keyed_read(&read->group->as, read->changeset, moment, keys, key_count);
    statement.timeout_ms = TIMEOUT_MS;
    statement.is_wanted = is_wanted;
    statement.on_done = on_rows;
    statement.context = part;
    reader_add(reader, &statement);
}

static void queue_terms(struct group_read *read, struct reader *now)
{
    const struct query_as *as = &read->group->as;
    struct read statement = query_as_read(as);
    statement.one_plan = true;
    statement.timeout_ms = TIMEOUT_MS;
    statement.on_done = on_terms;
    statement.context = read;

    /* Terms that drift with the clock would let events slip by. */
    read->terms.failed = compiled_query_recheck_us(as->query) != 0;
    if (!read->terms.failed)
        term_reading_queue(&read->terms, as->query->reach, statement, now);
}

static const struct changed_key *peek_key(const struct group_read *read)
{
    const struct route_entry *route = &read->group->route;
    if (read->reads_terms)
        return read->next_key;
    return read->next_routed < route->keys.count ? route->keys.items[read->next_routed] : NULL;
}

/* False for a key that makes no event, or that has come before under another spelling. */
static bool take_key(struct group_read *read, const struct changed_key *key)
{
    read->next_routed++;
    read->next_key = key->hh.next;

    struct row_versions *row;
    HASH_FIND_STR(read->rows, key->text, row);
    if (row || !key->kinds)
        return false;
    row = ARENA_NEW(&read->changeset->arena, struct row_versions, 1);
    row->key = key;
    HASH_ADD_KEYPTR(hh, read->rows, key->text, strlen(key->text), row);
    return true;
}

/* With no keys, a read still shows whether the query can run. */
static void queue_some(struct group_read *read, struct reader *now)
{
    struct listener_group *group = read->group;
    struct reader *before = group->owner->previous->reader;
    const struct changed_key *keys[KEYS_PER_READ], *old_keys[KEYS_PER_READ];
    size_t count = 0, old_count = 0;
    size_t most =
        table_needs_pruning(read->group->as.query->plan->table) ? MAX_PRUNED_KEYS : KEYS_PER_READ;
    for (const struct changed_key *key; count < most && (key = peek_key(read));) {
        if (!take_key(read, key))
            continue;
        keys[count++] = key;
        if (key->images[BEFORE].presence != ROW_ABSENT)
            old_keys[old_count++] = key;
    }

    queue_statement(read, NOW, now, keys, count);
    if (old_count && before)
        queue_statement(read, BEFORE, before, old_keys, old_count);
    else if (old_count)
        note_failure(read,
                     &(struct error){ERR_UNAVAILABLE, .message = "the previous snapshot was lost"});
    if (peek_key(read))
        return;

    if (read->reads_terms)
        queue_terms(read, now);
    read->is_queued = true;
    router_close(&group->owner->router, &group->route);
    route_entry_open(&group->route, MISSED_NOTHING);
}

static bool has_promised(const struct listener_group *group)
{
    const struct listener *listener = group->listeners;
    while (listener && !listener->is_promised)
        listener = listener->next;
    return listener != NULL;
}

/* A group whose terms are new or no longer hold gets all of its table's keys. */
static void begin_read(struct listener_group *group, struct changeset *changeset)
{
    struct listeners *listeners = group->owner;
    struct group_read *read = ARENA_NEW(&changeset->arena, struct group_read, 1);
    *read = (struct group_read){group_ref(group), changeset, .reads_terms = group->needs_terms};
    DL_APPEND(listeners->reads, read);
    make_undue(group);
    group->needs_terms = false;
    if (!has_promised(group))
        return;

    const struct changed_table *table =
        changeset_find(changeset, group->as.query->plan->table->oid);
    read->next_key = table ? table->keys : NULL;
    size_t keys = read->reads_terms && table ? HASH_COUNT(table->keys) : group->route.keys.count;
    size_t events = listeners->event_count + keys * group->listener_count;
    if (changeset->everything || (table && table->everything) || events > MAX_EVENTS) {
        read->reads_terms = true;
        read->next_key = NULL;
        group_lose_events(group, "could not be listed row by row");
    } else {
        listeners->event_count = events;
    }
}

bool listeners_queue_reads(struct listeners *listeners, struct changeset *changeset,
                           struct reader *now)
{
    for (;;) {
        struct group_read *last = listeners->reads ? listeners->reads->prev : NULL;
        bool is_half_way = last && !last->is_queued && last->group->listeners;
        if (!is_half_way && !listeners->due)
            return true;
        if (!agenda_has_time(listeners->agenda))
            return false;

        if (is_half_way)
            queue_some(last, now);
        else
            begin_read(listeners->due, changeset);
    }
}

/* Sending */

/* False if there is nothing to hear: the group never saw the row, or only lost sight of it. */
static bool classify(const struct row_versions *row, enum change_kind *kind)
{
    const struct changed_key *key = row->key;
    if (row->json[NOW]) {
        bool is_new = key->images[BEFORE].presence == ROW_ABSENT ||
                      (!row->json[BEFORE] && key->images[BEFORE].presence == ROW_UNKNOWN &&
                       (key->kinds & 1U << CHANGE_INSERT));
        *kind = is_new ? CHANGE_INSERT : CHANGE_UPDATE;
        return !row->version[NOW] || !row->version[BEFORE] ||
               strcmp(row->version[NOW], row->version[BEFORE]) != 0;
    }

    *kind = CHANGE_DELETE;
    if (key->images[NOW].presence == ROW_UNKNOWN)
        return row->json[BEFORE] && (key->kinds & 1U << CHANGE_DELETE);
    return row->json[BEFORE] && key->images[NOW].presence == ROW_ABSENT;
}

/*
 * Capture names the old key and the new one of an update, but not which belong together. Where it
 * named just two, and one row went while the other came, they are one row with a new key.
 */
static const struct row_versions *find_other_half(const struct group_read *read,
                                                  const struct row_versions *row,
                                                  enum change_kind kind)
{
    const struct changed_key *key = row->key, *partner = key->partner;
    if (kind == CHANGE_UPDATE || !partner || partner->partner != key ||
        (key->kinds | partner->kinds) != 1U << CHANGE_UPDATE)
        return NULL;

    struct row_versions *other;
    enum change_kind other_kind;
    HASH_FIND_STR(read->rows, partner->text, other);
    bool is_opposite =
        other && classify(other, &other_kind) && other_kind != CHANGE_UPDATE && other_kind != kind;
    return is_opposite ? other : NULL;
}

/* Sends the next row to the next listener. Each gets all its rows in a run, and so in few writes.
 */
static void send_one(struct listeners *listeners, const struct group_read *read)
{
    const struct listener *listener = listeners->next_listener;
    const struct row_versions *row = listeners->next_row ? listeners->next_row : read->rows;
    assert(row);
    listeners->next_row = listener->is_promised ? row->hh.next : NULL;
    if (!listeners->next_row) {
        listeners->next_listener = listener->next;
        agenda_count_write(listeners->agenda);
    }

    const struct plan *plan = read->group->as.query->plan;
    struct row_event event = {.table = plan->table,
                              .columns = &plan->event_columns,
                              .key = row->key->text,
                              .row = row->json[NOW],
                              .old_row = row->json[BEFORE]};
    if (!listener->is_promised || !classify(row, &event.kind))
        return;

    const struct row_versions *other_half = find_other_half(read, row, event.kind);
    if (other_half && event.kind == CHANGE_DELETE)
        return;
    if (other_half) {
        event.kind = CHANGE_UPDATE;
        event.old_row = other_half->json[BEFORE];
    }
    listener->events->row_changed(listener->context, &event);
}

static bool can_go_on(struct group_read *read, struct error *err)
{
    struct listener_group *group = read->group;
    const struct previous_snapshot *previous = group->owner->previous;
    const char *table = group->as.query->plan->table->name;
    if (!previous_snapshot_is_possible(previous))
        return error_set(err, ERR_UNSUPPORTED, "raise ROWCAST_POOL_SIZE, or the pooler's pool size",
                         "row events need %d database connections", PREVIOUS_SNAPSHOT_POOL_SIZE);
    if (!previous->reader || !compiled_query_is_covered(group->as.query))
        return error_set(err, ERR_EVENTS_LOST, "subscribe again shortly",
                         "changes to %s cannot be followed just now", table);
    if (!read->reads_terms)
        return true;

    router_set_terms(&group->owner->router, &group->route, &read->terms);
    set_payer_and_size(group, group->payer, sizeof *group + route_entry_bytes(&group->route));
    return user_check_memory(group->payer, err);
}

static void drop_listeners_over_budget(const struct group_read *read)
{
    const struct listener_group *group = read->group;
    struct listening listening = {read->cost_us, group->listener_count, HASH_COUNT(read->rows)};
    struct listener *listener, *next;
    DL_FOREACH_SAFE (group->listeners, listener, next) {
        if (scheduler_may_listen(group->owner->scheduler, &listener->user->account, listening))
            continue;
        struct error err;
        error_fill(&err, ERR_QUERY_TIMEOUT,
                   "listen to less, or make the table's policies or the filter cheaper",
                   "reading the changed rows of %s takes too long",
                   group->as.query->plan->table->name);
        listener_fail(listener, &err);
    }
}

static void conclude(struct group_read *read)
{
    struct listener_group *group = read->group;
    struct error err;
    if (read->failure) {
        agenda_want_schema_check(group->owner->agenda);
        group_lose_events(group, arena_printf(&read->changeset->arena, "could not be read (%s)",
                                              error_kinds[read->failure->code].name));
        group_fail(group, read->failure, false);
    } else if (!can_go_on(read, &err)) {
        group_fail(group, &err, false);
    }
    drop_listeners_over_budget(read);

    /* Only a group that reads terms can have been joined. */
    for (struct listener *listener = read->reads_terms ? group->listeners : NULL; listener;
         listener = listener->next) {
        if (listener->awaits_listening)
            listener->events->listening(listener->context);
        listener->awaits_listening = false;
        listener->is_promised = true;
    }
}

bool listeners_send(struct listeners *listeners)
{
    for (struct group_read *read; (read = listeners->reads);) {
        if (!read->is_sending && !read->failure && read->rows)
            listeners->next_listener = read->group->listeners;
        read->is_sending = true;

        for (;;) {
            if (!agenda_has_time(listeners->agenda))
                return false;
            if (!listeners->next_listener)
                break;
            send_one(listeners, read);
        }

        if (read->group->listeners)
            conclude(read);
        DL_DELETE(listeners->reads, read);
        HASH_CLEAR(hh, read->rows);
        term_reading_fini(&read->terms);
        group_unref(read->group);
    }
    return true;
}
