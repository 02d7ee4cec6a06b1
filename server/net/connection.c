#include "net/connection.h"

#include "base/clock.h"
#include "base/metrics.h"
#include "base/vec.h"

#include <assert.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>
#include <utlist.h>

enum {
    SPARE_DESCRIPTORS = 64,
    /* Past the limit on websockets, HTTP still works, and the refusal can be explained. */
    SPARE_CONNECTIONS = 1024,
    FLUSH_US_PER_TURN = 10000,
};

static const double SWEEP_SECONDS = 0.5;

/* Memory */

static void set_held_bytes(struct connection *connection, size_t bytes)
{
    struct connection_set *set = connection->set;
    assert(set->held_bytes >= connection->held_bytes);
    if (!connection->held_bytes)
        connection->moved_at = connection_now(connection);
    set->held_bytes = set->held_bytes - connection->held_bytes + bytes;
    connection->held_bytes = bytes;
    metric_set(METRIC_QUEUED_BYTES, (int64_t)set->held_bytes);
}

/* Time counts too, so that a healthy reader of a large result outlives those that read nothing. */
static double eviction_score(const struct connection *connection)
{
    const double moment = 0.01;
    return (double)connection->held_bytes *
           (connection_now(connection) - connection->moved_at + moment);
}

static int worst_first(const void *a, const void *b)
{
    double first = eviction_score(*(struct connection *const *)a);
    double second = eviction_score(*(struct connection *const *)b);
    return (first < second) - (first > second);
}

static void evict_down_to(struct connection_set *set, size_t bytes)
{
    VEC(struct connection *) holders = {0};
    struct connection *connection;
    DL_FOREACH (set->list, connection)
        if (connection->held_bytes)
            VEC_PUSH(&holders, connection);
    VEC_SORT(&holders, worst_first);

    VEC_EACH (holder, &holders) {
        if (set->held_bytes <= bytes)
            break;
        (*holder)->kind->evict(*holder, "ROWCAST_MAX_TOTAL_QUEUE_BYTES");
    }
    VEC_FINI(&holders);
}

void connection_hold(struct connection *connection, size_t bytes)
{
    struct connection_set *set = connection->set;
    if (connection->doomed)
        return;
    bool grew = bytes > connection->held_bytes;
    set_held_bytes(connection, bytes);

    /* An eighth more is freed than must be, so that the search is rare. */
    size_t limit = (size_t)set->settings->max_total_queue_bytes;
    if (grew && set->held_bytes > limit && !set->evicting) {
        set->evicting = true;
        evict_down_to(set, limit - limit / 8);
        set->evicting = false;
    }
}

/* One connection */

static void leave_flushing(struct connection *connection)
{
    if (connection->prev_flushing)
        DL_DELETE2(connection->set->flushing, connection, prev_flushing, next_flushing);
    connection->prev_flushing = NULL;
}

static void on_flush(struct ev_loop *loop, ev_timer *flush, int events)
{
    (void)events;
    struct connection_set *set = CONTAINER_OF(flush, struct connection_set, flush);
    int64_t until_us = clock_us() + FLUSH_US_PER_TURN;
    while (set->flushing && clock_us() < until_us) {
        struct connection *connection = set->flushing;
        leave_flushing(connection);
        if (connection->doomed)
            connection->kind->free(connection);
        else
            connection->kind->flush(connection);
    }

    /* A flush may have asked for another, which is not to come in this turn. */
    ev_timer_stop(loop, flush);
    if (set->flushing)
        ev_timer_start(loop, flush);
}

void connection_init(struct connection *connection)
{
    DL_APPEND(connection->set->list, connection);
    connection->set->descriptors += connection->descriptors;
    metric_add(METRIC_CONNECTIONS, !connection->admin);
}

static void break_if_drained(struct connection_set *set)
{
    if (set->draining && !set->list)
        ev_break(set->loop, EVBREAK_ALL);
}

void connection_fini(struct connection *connection)
{
    struct connection_set *set = connection->set;
    leave_flushing(connection);
    set_held_bytes(connection, 0);
    DL_DELETE(set->list, connection);
    set->descriptors -= connection->descriptors;
    metric_add(METRIC_CONNECTIONS, -!connection->admin);
    break_if_drained(set);
}

void connection_flush_soon(struct connection *connection)
{
    struct connection_set *set = connection->set;
    if (!set->flushing)
        ev_feed_event(set->loop, &set->flush, EV_TIMER);
    if (!connection->prev_flushing)
        DL_APPEND2(set->flushing, connection, prev_flushing, next_flushing);
}

void connection_drop_soon(struct connection *connection)
{
    connection->doomed = true;
    set_held_bytes(connection, 0);
    connection_flush_soon(connection);
}

/* The set */

/* One pass over all connections is cheaper than a timer for each, which every request would move.
 */
static void on_sweep(struct ev_loop *loop, ev_timer *sweep, int events)
{
    (void)events;
    struct connection *connection;
    DL_FOREACH (CONTAINER_OF(sweep, struct connection_set, sweep)->list, connection) {
        if (connection->deadline > 0 && connection->deadline < ev_now(loop))
            connection_drop_soon(connection);
        else if (connection->kind->sweep && !connection->doomed)
            connection->kind->sweep(connection);
    }
}

/* No higher than is needed: libwebsockets sizes its tables by it. */
static void set_descriptor_limit(struct connection_set *set)
{
    const struct settings *settings = set->settings;
    long per_socket = descriptors_per_socket(settings->tls_cert != NULL);
    long reserved = settings->pool_size + SPARE_DESCRIPTORS;
    long wanted = settings->max_connections * per_socket + SPARE_CONNECTIONS + reserved;
    struct rlimit limit;
    (void)getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = MIN((rlim_t)wanted, limit.rlim_max);
    (void)setrlimit(RLIMIT_NOFILE, &limit);

    long granted = sysconf(_SC_OPEN_MAX);
    long room = granted > 2 * reserved ? granted - reserved : granted / 2;
    long for_sockets = room - MIN(room / 8, SPARE_CONNECTIONS);
    set->max_descriptors = room;
    set->max_sockets = MIN(for_sockets / per_socket, settings->max_connections);
}

void connection_set_init(struct connection_set *set, struct ev_loop *loop,
                         const struct settings *settings)
{
    *set = (struct connection_set){.loop = loop, .settings = settings};
    set_descriptor_limit(set);
    ev_timer_init(&set->flush, on_flush, 0, 0);
    ev_set_priority(&set->flush, EV_MINPRI);
    ev_timer_init(&set->sweep, on_sweep, SWEEP_SECONDS, SWEEP_SECONDS);
    ev_timer_start(loop, &set->sweep);
}

void connection_set_fini(struct connection_set *set)
{
    ev_timer_stop(set->loop, &set->sweep);
    while (set->list)
        set->list->kind->free(set->list);
    ev_timer_stop(set->loop, &set->flush);
    assert(set->held_bytes == 0 && set->descriptors == 0);
}

void connection_set_drain(struct connection_set *set)
{
    set->draining = true;
    struct connection *connection;
    DL_FOREACH (set->list, connection)
        connection->kind->drain(connection);
    break_if_drained(set);
}
