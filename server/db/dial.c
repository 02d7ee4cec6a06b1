#include "db/dial.h"

#include <assert.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>

enum { CANCEL_POLL_MS = 2 };

/* The caller and the thread share it, and whichever lets go last frees it. */
struct db_dial {
    pthread_mutex_t lock;
    bool cancelled;
    atomic_bool finished;

    PGcancel *cancel; /* to send, in place of connecting */
    char *url, *name;
    enum db_link link;
    PGconn *conn;
    struct error err;

    struct ev_loop *loop; /* NULL for a caller that blocks */
    ev_async signal;
    db_dialed_fn *on_dialed;
    void *context;
};

static void dial_free(struct db_dial *dial)
{
    PQfinish(dial->conn);
    PQfreeCancel(dial->cancel);
    pthread_mutex_destroy(&dial->lock);
    free(dial->url);
    free(dial->name);
    free(dial);
}

/* Behind a pooler, which makes up the process id in the handshake, the session is not ours to
 * change. */
static void connect_without_timeouts(struct db_dial *dial)
{
    dial->conn = db_connect(dial->url, dial->name, dial->link, &dial->err);
    if (!dial->conn)
        return;

    char sql[512];
    (void)snprintf(sql, sizeof sql,
                   DB_LIFT_TIMEOUTS_SQL
                   " and pg_catalog.pg_backend_pid() operator(pg_catalog.=) %d",
                   PQbackendPID(dial->conn));
    if (!db_run(dial->conn, sql, &dial->err)) {
        PQfinish(dial->conn);
        dial->conn = NULL;
    }
}

static void *connect_and_signal(void *context)
{
    struct db_dial *dial = context;
    if (dial->cancel)
        PQcancel(dial->cancel, dial->err.message, sizeof dial->err.message);
    else
        connect_without_timeouts(dial);

    pthread_mutex_lock(&dial->lock);
    bool cancelled = dial->cancelled;
    dial->finished = true;
    if (!cancelled && dial->loop)
        ev_async_send(dial->loop, &dial->signal);
    pthread_mutex_unlock(&dial->lock);
    if (cancelled)
        dial_free(dial);
    return NULL;
}

void db_dial_cancel(struct db_dial *dial)
{
    pthread_mutex_lock(&dial->lock);
    if (dial->loop)
        ev_async_stop(dial->loop, &dial->signal);
    dial->cancelled = true;
    bool finished = dial->finished;
    pthread_mutex_unlock(&dial->lock);
    if (finished)
        dial_free(dial);
}

static void on_signal(struct ev_loop *loop, ev_async *signal, int revents)
{
    (void)loop;
    (void)revents;
    struct db_dial *dial = CONTAINER_OF(signal, struct db_dial, signal);
    PGconn *conn = dial->conn;
    dial->conn = NULL;
    dial->on_dialed(dial->context, conn, conn ? NULL : &dial->err);
    db_dial_cancel(dial);
}

static struct db_dial *dial_new(const char *url, const char *name, enum db_link link)
{
    struct db_dial *dial = mem_alloc(sizeof *dial);
    *dial = (struct db_dial){.url = mem_strdup(url), .name = mem_strdup(name), .link = link};
    pthread_mutex_init(&dial->lock, NULL);
    return dial;
}

static bool start_thread(struct db_dial *dial)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, connect_and_signal, dial) == 0) {
        pthread_detach(thread);
        return true;
    }
    dial->finished = true;
    return error_set(&dial->err, ERR_UNAVAILABLE, "raise the limit on processes",
                     "cannot start a thread to connect to the database");
}

static struct db_dial *start_on_loop(struct db_dial *dial, struct ev_loop *loop,
                                     db_dialed_fn *on_dialed, void *context)
{
    dial->loop = loop;
    dial->on_dialed = on_dialed;
    dial->context = context;
    ev_async_init(&dial->signal, on_signal);
    ev_async_start(loop, &dial->signal);
    if (!start_thread(dial))
        ev_async_send(loop, &dial->signal);
    return dial;
}

struct db_dial *db_dial(struct ev_loop *loop, const char *url, const char *name, enum db_link link,
                        db_dialed_fn *on_dialed, void *context)
{
    return start_on_loop(dial_new(url, name, link), loop, on_dialed, context);
}

struct db_dial *db_dial_to_interrupt(struct ev_loop *loop, PGconn *busy, db_dialed_fn *on_dialed,
                                     void *context)
{
    struct db_dial *dial = dial_new("", "", DB_LINK_PLAIN);
    dial->cancel = PQgetCancel(busy);
    assert(dial->cancel);
    return start_on_loop(dial, loop, on_dialed, context);
}

PGconn *db_dial_blocking(const char *url, const char *name, enum db_link link,
                         const atomic_bool *cancelled, struct error *err)
{
    struct db_dial *dial = dial_new(url, name, link);
    start_thread(dial);
    while (!dial->finished && !(cancelled && *cancelled))
        poll(NULL, 0, CANCEL_POLL_MS);
    PGconn *conn = NULL;
    if (!dial->finished) {
        error_fill(err, ERR_UNAVAILABLE, NULL, "connecting was cancelled");
    } else if (dial->conn) {
        conn = dial->conn;
        dial->conn = NULL;
    } else {
        *err = dial->err;
    }
    db_dial_cancel(dial);
    return conn;
}
