#include "api/supabase/topic.h"

#include "api/supabase/binding.h"
#include "api/supabase/change.h"
#include "api/supabase/early_join.h"
#include "base/hash.h"
#include "base/metrics.h"

#include <stdio.h>
#include <utlist.h>

enum topic_state { TOPIC_JOINING, TOPIC_JOINED, TOPIC_ENDED };

/* A listener's id in the session is "BINDING:NUMBER": an index in `bindings`, and its own. */
enum { LISTENER_ID_BYTES = 48 };

/* Of a socket's filters together. A wildcard has its filter compiled once for each table. */
enum { MAX_FILTER_BYTES = 16 * 1024 * 1024 };

struct topic {
    struct peer *peer;
    enum topic_state state;
    struct phoenix_address address; /* of the join */
    struct session *session;
    struct auth_lease lease;
    struct identity *identity;
    bool api_capture;

    struct bindings bindings;
    long first_binding_id;
    char *join_response; /* until it is sent */
    uint64_t tables_digest;
    long listener_count;
    size_t filter_bytes;
    long silent_count; /* of listeners that do not hear commits yet */
    bool *is_listening;

    struct arena arena;
    UT_hash_handle hh;
    struct topic *next_ended;
};

struct topic *topic_find(const struct peer *peer, const char *name)
{
    struct topic *topic;
    HASH_FIND_STR(peer->topics, name, topic);
    return topic;
}

bool topic_is_sender(const struct topic *topic, const struct phoenix_address *address)
{
    return strcmp(address->join_ref, "null") == 0 || strcmp(topic->address.join_ref, "null") == 0 ||
           strcmp(address->join_ref, topic->address.join_ref) == 0;
}

void topic_forget(struct topic *topic)
{
    struct peer *peer = topic->peer;
    topic->state = TOPIC_ENDED;
    auth_lease_release(&topic->lease);
    HASH_DEL(peer->topics, topic);
    peer->listener_count -= topic->listener_count;
    peer->filter_bytes -= topic->filter_bytes;
    LL_PREPEND2(peer->ended, topic, next_ended);
    ev_timer_start(peer->services->loop, &peer->reaper);
    if (!peer->topics && !auth_anonymous(peer->services->auth))
        socket_set_identified(peer->socket, false);
}

void topic_close(struct topic *topic)
{
    struct buf *out = peer_begin(topic->peer, &topic->address, "phx_close");
    buf_add_str(out, "{}");
    peer_send(topic->peer, out);
    topic_forget(topic);
}

void topic_fail(struct topic *topic, const struct error *err)
{
    if (topic->state == TOPIC_ENDED)
        return;
    metric_count_error(err->code);
    if (topic->state == TOPIC_JOINING) {
        peer_reply_error(topic->peer, &topic->address, err);
    } else {
        peer_tell_error(topic->peer, &topic->address, err);
        peer_send_channel_error(topic->peer, &topic->address, err);
    }
    topic_forget(topic);
}

static void on_failed(void *topic, const char *id, const struct error *err, bool retry)
{
    (void)id, (void)retry;
    topic_fail(topic, err);
}

static void confirm_join(struct topic *topic)
{
    topic->state = TOPIC_JOINED;
    peer_reply_ok(topic->peer, &topic->address, topic->join_response);
    free(topic->join_response);
    topic->join_response = NULL;
    if (!topic->api_capture)
        return;
    struct error warning;
    error_fill(&warning, ERR_EVENTS_LOST, "the server's log says why",
               "only writes through the REST API are delivered");
    peer_tell_error(topic->peer, &topic->address, &warning);
}

static void on_listening(void *context, const char *id)
{
    struct topic *topic = context;
    bool *is_listening = &topic->is_listening[strtol(strchr(id, ':') + 1, NULL, 10)];
    if (topic->state == TOPIC_ENDED || *is_listening)
        return;
    *is_listening = true;
    if (--topic->silent_count)
        return;
    if (topic->state == TOPIC_JOINING)
        confirm_join(topic);
    peer_tell_subscribed(topic->peer, &topic->address);
}

static void on_row_changed(void *context, const char *id, const struct row_event *event)
{
    struct topic *topic = context;
    long index = strtol(id, NULL, 10);
    if (topic->state != TOPIC_JOINED || !(topic->bindings.items[index].kinds >> event->kind & 1))
        return;
    struct peer *peer = topic->peer;
    struct phoenix_address address = {topic->address.join_ref, "null", topic->address.topic};
    struct buf *out = peer_begin(peer, &address, "postgres_changes");
    change_encode(out, topic->first_binding_id + index, event, ev_now(peer->services->loop));
    peer_send(peer, out);
}

static void on_lease_ended(struct auth_lease *lease, const struct error *why)
{
    topic_fail(CONTAINER_OF(lease, struct topic, lease), why);
}

/* Calls `visit` with each table that the binding at `index` is about, and counts them. */
typedef void table_visitor(struct topic *, size_t index, const char *schema, const char *name,
                           void *context);

static long visit_tables(struct topic *topic, size_t index, table_visitor *visit, void *context)
{
    const struct binding *binding = &topic->bindings.items[index];
    if (!binding_is_wildcard(binding)) {
        visit(topic, index, binding->schema, binding->table, context);
        return 1;
    }
    const struct catalog *catalog = hub_catalog(topic->peer->services->hub);
    long count = 0;
    for (size_t i = 0; catalog && i < catalog->table_count; i++) {
        const struct table *table = &catalog->tables[i];
        if (binding_covers(binding, table, topic->identity->role_index)) {
            visit(topic, index, table->schema, table->name, context);
            count++;
        }
    }
    return count;
}

static void add_to_digest(struct topic *topic, size_t index, const char *schema, const char *name,
                          void *digest)
{
    (void)topic;
    *(uint64_t *)digest += hash_more(hash_str(schema) + index, name, strlen(name));
}

static bool check_capture(const struct topic *topic, struct error *err)
{
    struct hub_status status = hub_status(topic->peer->services->hub);
    if (!status.live)
        return error_set(err, ERR_UNAVAILABLE, "read the tables again after joining again",
                         "the server is not following the database just now");
    return (status.mode == CAPTURE_API) == topic->api_capture ||
           error_set(err, ERR_EVENTS_LOST, "join again",
                     "the way of capturing changes has changed");
}

static bool check_tables(struct topic *topic, struct error *err)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < topic->bindings.count; i++)
        visit_tables(topic, i, add_to_digest, &digest);
    return digest == topic->tables_digest ||
           error_set(err, ERR_EVENTS_LOST, "join again, and read the new tables",
                     "a wildcard now matches other tables than it did");
}

static bool count_filter_bytes(struct topic *topic, size_t bytes, struct error *err)
{
    topic->filter_bytes += bytes;
    topic->peer->filter_bytes += bytes;
    return topic->peer->filter_bytes <= MAX_FILTER_BYTES ||
           error_set(err, ERR_TOO_MANY_SUBSCRIPTIONS,
                     "leave some channels, or shorten their filters",
                     "the socket's filters would be over %d bytes together", MAX_FILTER_BYTES);
}

static bool count_listeners(struct topic *topic, long *count, struct error *err)
{
    long limit = topic->peer->services->settings->max_subscriptions;
    for (size_t i = 0; i < topic->bindings.count; i++) {
        long tables = visit_tables(topic, i, add_to_digest, &topic->tables_digest);
        if (!tables)
            return error_set(err, ERR_UNKNOWN_TABLE,
                             "a table must be in ROWCAST_TABLES, and the role must be able to "
                             "select its primary key",
                             "a wildcard matches no table that is open to this client");
        *count += tables;
        if (topic->peer->listener_count + *count > limit)
            return error_set(err, ERR_TOO_MANY_SUBSCRIPTIONS,
                             "leave some channels, or raise ROWCAST_MAX_SUBSCRIPTIONS",
                             "a socket may have %ld bindings; a wildcard counts once per table",
                             limit);
        size_t bytes = strlen(topic->bindings.items[i].arguments);
        if (!count_filter_bytes(topic, bytes * (size_t)tables, err))
            return false;
    }
    return true;
}

static void start_listener(struct topic *topic, size_t index, const char *schema, const char *name,
                           void *context)
{
    long *started = context;
    char id[LISTENER_ID_BYTES];
    (void)snprintf(id, sizeof id, "%zu:%ld", index, (*started)++);
    struct buf query = {0};
    binding_add_query(&query, &topic->bindings.items[index], schema, name);
    session_listen(topic->session, id, query.data);
    buf_fini(&query);
}

/* The client pairs these with its own by position, and wants each back exactly as it sent it. */
static char *echo_bindings(const json_t *config, long first_id)
{
    json_t *echo = json_deep_copy(json_object_get(config, "postgres_changes"));
    for (size_t i = 0; i < json_array_size(echo); i++)
        json_object_set_new(json_array_get(echo, i), "id", json_integer(first_id + (long)i));
    json_t *response = json_pack("{so}", "postgres_changes", echo);
    char *text = json_dumps(response, JSON_COMPACT);
    json_decref(response);
    return text;
}

static void follow(struct topic *topic)
{
    topic->silent_count = topic->listener_count;
    memset(topic->is_listening, 0, (size_t)topic->listener_count * sizeof(bool));
    session_identify(topic->session, topic->identity);
}

static struct topic *topic_new(struct peer *peer, const struct phoenix_address *join,
                               struct identity *identity)
{
    static const struct session_events events = {
        .failed = on_failed, .listening = on_listening, .row_changed = on_row_changed};
    struct hub *hub = peer->services->hub;
    struct topic *topic = mem_alloc(sizeof *topic);
    *topic = (struct topic){.peer = peer,
                            .lease.on_ended = on_lease_ended,
                            .session = session_new(hub, &events, topic),
                            .identity = identity_ref(identity),
                            .api_capture = hub_status(hub).mode == CAPTURE_API,
                            .first_binding_id = peer->last_binding_id + 1};
    topic->address = (struct phoenix_address){arena_strdup(&topic->arena, join->join_ref),
                                              arena_strdup(&topic->arena, join->ref),
                                              arena_strdup(&topic->arena, join->topic)};
    HASH_ADD_KEYPTR(hh, peer->topics, topic->address.topic, strlen(join->topic), topic);
    return topic;
}

void topic_join(struct peer *peer, const struct phoenix_message *join,
                const struct auth_grant *grant)
{
    struct topic *topic = topic_new(peer, &join->address, grant->identity);
    const json_t *config = json_object_get(join->payload, "config");
    struct error err;
    long count = 0;
    if (!bindings_parse(&topic->bindings, &topic->arena, config, &err) ||
        !check_capture(topic, &err) || !count_listeners(topic, &count, &err) ||
        !early_join_check(peer, join, &topic->bindings, grant->identity, &err)) {
        topic_fail(topic, &err);
        return;
    }
    socket_set_identified(peer->socket, true);
    topic->listener_count = count;
    topic->is_listening = ARENA_NEW(&topic->arena, bool, (size_t)count);
    topic->join_response = echo_bindings(config, topic->first_binding_id);
    peer->listener_count += count;
    peer->last_binding_id += (long)topic->bindings.count;
    auth_lease_hold(&topic->lease, peer->services->auth, grant);
    follow(topic);
    long started = 0;
    for (size_t i = 0; i < topic->bindings.count; i++)
        visit_tables(topic, i, start_listener, &started);
}

void topic_identify(struct topic *topic, const struct auth_grant *grant)
{
    /* The same claims may come again under a new key. */
    auth_lease_hold(&topic->lease, topic->peer->services->auth, grant);
    if (topic->identity->role_index == grant->identity->role_index &&
        strcmp(topic->identity->claims, grant->identity->claims) == 0)
        return;
    identity_unref(topic->identity);
    topic->identity = identity_ref(grant->identity);
    struct error err;
    if (check_tables(topic, &err))
        follow(topic);
    else
        topic_fail(topic, &err);
}

void topics_check(struct peer *peer)
{
    struct topic *topic;
    struct topic *next;
    struct error err;
    HASH_ITER (hh, peer->topics, topic, next)
        if (!check_capture(topic, &err) || !check_tables(topic, &err))
            topic_fail(topic, &err);
}

void topics_warn(struct peer *peer, const struct error *err)
{
    for (const struct topic *topic = peer->topics; topic; topic = topic->hh.next)
        peer_send_channel_error(peer, &topic->address, err);
}

static void free_ended(struct peer *peer)
{
    while (peer->ended) {
        struct topic *topic = peer->ended;
        peer->ended = topic->next_ended;
        session_free(topic->session);
        identity_unref(topic->identity);
        free(topic->join_response);
        arena_fini(&topic->arena);
        free(topic);
    }
}

static void on_reaper(struct ev_loop *loop, ev_timer *reaper, int events)
{
    (void)loop, (void)events;
    free_ended(CONTAINER_OF(reaper, struct peer, reaper));
}

void topics_init(struct peer *peer)
{
    ev_timer_init(&peer->reaper, on_reaper, 0, 0);
}

void topics_fini(struct peer *peer)
{
    while (peer->topics)
        topic_forget(peer->topics);
    free_ended(peer);
    ev_timer_stop(peer->services->loop, &peer->reaper);
}
