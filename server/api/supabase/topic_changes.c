#include "api/supabase/topic_changes.h"

#include "api/supabase/change.h"
#include "base/hash.h"

/* Of a socket's filters together. A wildcard has its filter compiled once for each table. */
enum { MAX_FILTER_BYTES = 16 * 1024 * 1024 };

struct topic_listener {
    struct topic_changes *changes;
    const struct binding *binding;
    struct listener *listener; /* NULL if it was refused */
    bool is_listening;
};

/* The engine's events */

static void on_failed(void *context, const struct error *err)
{
    const struct topic_listener *own = context;
    own->changes->events->failed(own->changes, err);
}

static void on_listening(void *context)
{
    struct topic_listener *own = context;
    struct topic_changes *changes = own->changes;
    if (own->is_listening)
        return;
    own->is_listening = true;
    if (--changes->silent_count == 0)
        changes->events->listening(changes);
}

static void on_row_changed(void *context, const struct row_event *event)
{
    const struct topic_listener *own = context;
    struct topic_changes *changes = own->changes;
    if (!changes->delivers)
        return;

    struct peer *peer = changes->peer;
    struct phoenix_address address = {changes->address->join_ref, "null", changes->address->topic};
    struct buf *out = peer_begin(peer, &address, "postgres_changes");
    if (change_encode(out, &changes->bindings, own->binding, changes->first_binding_id, event,
                      ev_now(peer->services->loop)))
        peer_send(peer, out);
}

/* The tables that bindings are about */

/* Calls `visit` with each table that the binding at `index` is about, and counts them. */
typedef void table_visitor(struct topic_changes *, size_t index, const char *schema,
                           const char *name, void *context);

static long visit_tables(struct topic_changes *changes, size_t index, table_visitor *visit,
                         void *context)
{
    const struct binding *binding = &changes->bindings.items[index];
    if (!binding_is_wildcard(binding)) {
        visit(changes, index, binding->schema, binding->table, context);
        return 1;
    }

    const struct catalog *catalog = engine_catalog(changes->peer->services->engine);
    long count = 0;
    for (size_t i = 0; catalog && i < catalog->table_count; i++) {
        const struct table *table = &catalog->tables[i];
        if (binding_covers(binding, table, changes->role_index)) {
            visit(changes, index, table->schema, table->name, context);
            count++;
        }
    }
    return count;
}

static void add_to_digest(struct topic_changes *changes, size_t index, const char *schema,
                          const char *name, void *digest)
{
    (void)changes;
    *(uint64_t *)digest += hash_more(hash_str(schema) + index, name, strlen(name));
}

static bool check_tables(struct topic_changes *changes, struct error *err)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < changes->bindings.count; i++)
        visit_tables(changes, i, add_to_digest, &digest);
    return digest == changes->tables_digest ||
           error_set(err, ERR_EVENTS_LOST, "join again, and read the new tables",
                     "a wildcard now matches other tables than it did");
}

bool topic_changes_check(struct topic_changes *changes, struct error *err)
{
    if (!changes->listeners)
        return true;
    struct engine_status status = engine_status(changes->peer->services->engine);
    if (!status.live)
        return error_set(err, ERR_UNAVAILABLE, "read the tables again after joining again",
                         "the server is not following the database just now");
    if ((status.mode == CAPTURE_API) != changes->api_capture)
        return error_set(err, ERR_EVENTS_LOST, "join again",
                         "the way of capturing changes has changed");
    return check_tables(changes, err);
}

void topic_changes_confirm(struct topic_changes *changes)
{
    peer_reply_ok(changes->peer, changes->address, changes->join_response);
    free(changes->join_response);
    changes->join_response = NULL;
    changes->delivers = true;
    if (!changes->api_capture)
        return;

    struct error warning;
    error_fill(&warning, ERR_EVENTS_LOST, "the server's log says why",
               "only writes through the REST API are delivered");
    peer_tell_warning(changes->peer, changes->address, &warning);
}

/* Starting */

/* The client pairs these with its own by position, and wants each back exactly as it sent it. */
static char *echo_bindings(const json_t *config, long first_id)
{
    const json_t *list = json_object_get(config, "postgres_changes");
    json_t *echo = json_is_array(list) ? json_deep_copy(list) : json_array();
    for (size_t i = 0; i < json_array_size(echo); i++)
        json_object_set_new(json_array_get(echo, i), "id", json_integer(first_id + (long)i));

    json_t *response = json_pack("{so}", "postgres_changes", echo);
    char *text = json_dumps(response, JSON_COMPACT);
    json_decref(response);
    return text;
}

bool topic_changes_configure(struct topic_changes *changes, const json_t *config,
                             struct arena *arena, struct error *err)
{
    if (!bindings_parse(&changes->bindings, arena, config, err))
        return false;
    changes->first_binding_id = changes->peer->last_binding_id + 1;
    changes->peer->last_binding_id += (long)changes->bindings.count;
    changes->join_response = echo_bindings(config, changes->first_binding_id);
    return true;
}

static bool reserve_binding(struct topic_changes *changes, size_t index, struct error *err)
{
    struct peer *peer = changes->peer;
    const struct binding *binding = &changes->bindings.items[index];
    long tables = visit_tables(changes, index, add_to_digest, &changes->tables_digest);
    if (!tables)
        return error_set(err, ERR_UNKNOWN_TABLE,
                         "a table must be in ROWCAST_TABLES, and the role must be able to "
                         "select its primary key",
                         "a wildcard matches no table that is open to this client");

    size_t bytes = strlen(binding->arguments) * (size_t)tables;
    changes->listener_count += binding->is_repeat ? 0 : tables;
    changes->counted += tables;
    changes->filter_bytes += bytes;
    peer->listener_count += tables;
    peer->filter_bytes += bytes;

    long limit = peer->services->settings->max_subscriptions;
    if (peer->listener_count > limit)
        return error_set(err, ERR_TOO_MANY_SUBSCRIPTIONS,
                         "leave some channels, or raise ROWCAST_MAX_SUBSCRIPTIONS",
                         "a socket may have %ld bindings; a wildcard counts once per table", limit);
    return peer->filter_bytes <= MAX_FILTER_BYTES ||
           error_set(err, ERR_TOO_MANY_SUBSCRIPTIONS,
                     "leave some channels, or shorten their filters",
                     "the socket's filters would be over %d bytes together", MAX_FILTER_BYTES);
}

bool topic_changes_reserve(struct topic_changes *changes, const struct identity *identity,
                           struct error *err)
{
    changes->role_index = identity->role_index;
    for (size_t i = 0; i < changes->bindings.count; i++)
        if (!reserve_binding(changes, i, err))
            return false;
    return true;
}

struct starting {
    struct identity *identity;
    long count;
    bool has_failed;
    struct error err;
};

static void start_listener(struct topic_changes *changes, size_t index, const char *schema,
                           const char *name, void *context)
{
    static const struct listener_events events = {
        .listening = on_listening, .row_changed = on_row_changed, .failed = on_failed};
    struct starting *starting = context;
    struct topic_listener *own = &changes->listeners[starting->count++];
    *own = (struct topic_listener){changes, .binding = &changes->bindings.items[index]};

    struct buf query = {0};
    binding_add_query(&query, own->binding, schema, name);
    own->listener =
        listener_new(engine_listeners(changes->peer->services->engine), query.data,
                     starting->identity, changes->peer->user, &events, own, &starting->err);
    starting->has_failed |= !own->listener;
    buf_fini(&query);
}

void topic_changes_start(struct topic_changes *changes, struct identity *identity)
{
    changes->api_capture = engine_status(changes->peer->services->engine).mode == CAPTURE_API;
    changes->listeners = mem_alloc((size_t)changes->listener_count * sizeof *changes->listeners);
    changes->silent_count = changes->listener_count;

    struct starting starting = {.identity = identity};
    for (size_t i = 0; i < changes->bindings.count; i++)
        if (!changes->bindings.items[i].is_repeat)
            visit_tables(changes, i, start_listener, &starting);
    if (starting.has_failed)
        changes->events->failed(changes, &starting.err);
}

void topic_changes_identify(struct topic_changes *changes, struct identity *identity)
{
    if (!changes->listeners)
        return;
    changes->role_index = identity->role_index;
    changes->silent_count = changes->listener_count;

    struct error err;
    bool ok = check_tables(changes, &err);
    for (long i = 0; ok && i < changes->listener_count; i++) {
        changes->listeners[i].is_listening = false;
        ok = listener_identify(changes->listeners[i].listener, identity, changes->peer->user, &err);
    }
    if (!ok)
        changes->events->failed(changes, &err);
}

/* Ending */

void topic_changes_stop(struct topic_changes *changes)
{
    changes->delivers = false;
    changes->peer->listener_count -= changes->counted;
    changes->peer->filter_bytes -= changes->filter_bytes;
}

void topic_changes_fini(struct topic_changes *changes)
{
    for (long i = 0; changes->listeners && i < changes->listener_count; i++)
        listener_free(changes->listeners[i].listener);
    free(changes->listeners);
    free(changes->join_response);
}
