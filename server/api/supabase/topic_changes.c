#include "api/supabase/topic_changes.h"

#include "api/supabase/change.h"
#include "base/hash.h"

#include <stdio.h>

/* A listener's id in the session is "BINDING:NUMBER": an index in `bindings`, and its own. */
enum { LISTENER_ID_BYTES = 48 };

/* Of a socket's filters together. A wildcard has its filter compiled once for each table. */
enum { MAX_FILTER_BYTES = 16 * 1024 * 1024 };

/* The engine's events */

static void on_failed(void *context, const char *id, const struct error *err, bool retry)
{
    (void)id, (void)retry;
    struct topic_changes *changes = context;
    changes->events->failed(changes, err);
}

static void on_listening(void *context, const char *id)
{
    struct topic_changes *changes = context;
    bool *is_listening = &changes->is_listening[strtol(strchr(id, ':') + 1, NULL, 10)];
    if (*is_listening)
        return;
    *is_listening = true;
    if (--changes->silent_count == 0)
        changes->events->listening(changes);
}

static void on_row_changed(void *context, const char *id, const struct row_event *event)
{
    struct topic_changes *changes = context;
    if (!changes->delivers)
        return;

    struct peer *peer = changes->peer;
    struct phoenix_address address = {changes->address->join_ref, "null", changes->address->topic};
    struct buf *out = peer_begin(peer, &address, "postgres_changes");
    if (change_encode(out, &changes->bindings, &changes->bindings.items[strtol(id, NULL, 10)],
                      changes->first_binding_id, event, ev_now(peer->services->loop)))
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

    const struct catalog *catalog = hub_catalog(changes->peer->services->hub);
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
    if (!changes->session)
        return true;
    struct hub_status status = hub_status(changes->peer->services->hub);
    if (!status.live)
        return error_set(err, ERR_UNAVAILABLE, "read the tables again after joining again",
                         "the server is not following the database just now");
    if ((status.mode == CAPTURE_API) != changes->api_capture)
        return error_set(err, ERR_EVENTS_LOST, "join again",
                         "the way of capturing changes has changed");
    return check_tables(changes, err);
}

void topic_changes_tell_capture(const struct topic_changes *changes)
{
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
    changes->listener_count += binding->is_later_twin ? 0 : tables;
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

static void follow(struct topic_changes *changes, struct identity *identity)
{
    changes->silent_count = changes->listener_count;
    memset(changes->is_listening, 0, (size_t)changes->listener_count * sizeof(bool));
    session_identify(changes->session, identity);
}

static void start_listener(struct topic_changes *changes, size_t index, const char *schema,
                           const char *name, void *context)
{
    long *started = context;
    char id[LISTENER_ID_BYTES];
    (void)snprintf(id, sizeof id, "%zu:%ld", index, (*started)++);

    struct buf query = {0};
    binding_add_query(&query, &changes->bindings.items[index], schema, name);
    session_listen(changes->session, id, query.data);
    buf_fini(&query);
}

void topic_changes_start(struct topic_changes *changes, struct identity *identity)
{
    static const struct session_events events = {
        .failed = on_failed, .listening = on_listening, .row_changed = on_row_changed};
    struct hub *hub = changes->peer->services->hub;
    changes->api_capture = hub_status(hub).mode == CAPTURE_API;
    changes->is_listening = mem_alloc((size_t)changes->listener_count * sizeof(bool));
    changes->session = session_new(hub, &events, changes);
    follow(changes, identity);

    long started = 0;
    for (size_t i = 0; i < changes->bindings.count; i++)
        if (!changes->bindings.items[i].is_later_twin)
            visit_tables(changes, i, start_listener, &started);
}

void topic_changes_identify(struct topic_changes *changes, struct identity *identity)
{
    if (!changes->session)
        return;
    changes->role_index = identity->role_index;
    struct error err;
    if (check_tables(changes, &err))
        follow(changes, identity);
    else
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
    if (changes->session)
        session_free(changes->session);
    free(changes->is_listening);
    free(changes->join_response);
}
