#include "schema/poller.h"

#include "base/worker.h"
#include "db/dial.h"

#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

static const double INTERVAL_S = 1, RETRY_S = 0.1;

/* While a poll hangs, a revoked grant goes unnoticed. So one that takes longer than this fails. */
static const double FINGERPRINT_LIMIT_S = 10, POLL_LIMIT_S = 120;

struct schema_poller {
    struct ev_loop *loop;
    const struct settings *settings;
    const struct schema_poller_hooks *hooks;
    void *context;

    ev_timer timer; /* until the next poll, or until the running one is overdue */
    struct worker worker;
    struct job job;
    bool is_polling, is_wanted;
    ev_tstamp started_at;

    /* The thread's while it runs. */
    PGconn *conn;
    bool is_prepared;
    struct catalog *latest;
    bool failed;
    struct error error;

    /* A copy of the connection's socket, by which the loop can end a call that hangs. */
    pthread_mutex_t socket_lock;
    int socket;
    atomic_bool has_fingerprint, stopping;
};

static void replace_conn(struct schema_poller *poller, PGconn *conn)
{
    PQfinish(poller->conn);
    poller->conn = conn;

    pthread_mutex_lock(&poller->socket_lock);
    if (poller->socket >= 0)
        close(poller->socket);
    poller->socket = conn ? fcntl(PQsocket(conn), F_DUPFD_CLOEXEC, 0) : -1;
    pthread_mutex_unlock(&poller->socket_lock);

    poller->is_prepared = conn && catalog_prepare_fingerprint(conn);
}

void schema_poller_reconnect(struct schema_poller *poller)
{
    pthread_mutex_lock(&poller->socket_lock);
    if (poller->socket >= 0)
        shutdown(poller->socket, SHUT_RDWR);
    pthread_mutex_unlock(&poller->socket_lock);
}

static bool load(struct schema_poller *poller, struct new_catalog *loaded)
{
    const struct catalog *latest = poller->latest;
    loaded->catalog = catalog_refresh(poller->conn, poller->settings, latest, &poller->error);
    if (!loaded->catalog)
        return false;
    loaded->differs |= latest && loaded->catalog->fingerprint != latest->fingerprint;

    bool prepared = poller->hooks->prepare(poller->context, poller->conn, loaded, &poller->error);
    catalog_unref(prepared ? poller->latest : loaded->catalog);
    if (prepared)
        poller->latest = loaded->catalog;
    return prepared;
}

static bool follow_schema(struct schema_poller *poller, bool is_first_look, bool *is_outdated)
{
    uint64_t fingerprint;
    if (!catalog_fingerprint(poller->conn, poller->is_prepared, poller->latest, &fingerprint,
                             &poller->error))
        return false;
    poller->has_fingerprint = true;

    struct new_catalog loaded = {.differs =
                                     !poller->latest || fingerprint != poller->latest->fingerprint};
    bool is_wanted = loaded.differs ||
                     (is_first_look && poller->hooks->wants_catalog(poller->context, poller->conn));
    bool ok = !is_wanted || load(poller, &loaded);
    *is_outdated = loaded.is_outdated;
    return ok;
}

static bool attempt(struct schema_poller *poller)
{
    if (!poller->conn && !poller->stopping)
        replace_conn(poller, db_dial_blocking(poller->settings->database_url, "rowcast schema",
                                              DB_LINK_PLAIN, &poller->stopping, &poller->error));
    if (!poller->conn || poller->stopping)
        return false;

    bool is_outdated;
    if (follow_schema(poller, true, &is_outdated) &&
        (!is_outdated || follow_schema(poller, false, &is_outdated)) &&
        poller->hooks->finish(poller->context, poller->conn, &poller->error))
        return true;

    if (poller->error.code == ERR_UNAVAILABLE || PQtransactionStatus(poller->conn) != PQTRANS_IDLE)
        replace_conn(poller, NULL);
    return false;
}

/* Losing an old connection says nothing yet about the database, so a new one is tried at once. */
static void run(struct job *job)
{
    struct schema_poller *poller = CONTAINER_OF(job, struct schema_poller, job);
    bool was_connected = poller->conn != NULL;
    poller->failed = !(attempt(poller) || (was_connected && !poller->conn && attempt(poller)));
}

static void set_timer(struct schema_poller *poller, double after_s)
{
    poller->timer.repeat = after_s;
    ev_timer_again(poller->loop, &poller->timer);
}

static void begin(struct schema_poller *poller)
{
    assert(!poller->is_polling);
    poller->is_polling = true;
    poller->is_wanted = false;
    poller->has_fingerprint = false;
    poller->started_at = ev_now(poller->loop);
    set_timer(poller, FINGERPRINT_LIMIT_S);

    poller->hooks->begin(poller->context);
    worker_submit(&poller->worker, &poller->job);
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, int revents)
{
    (void)revents;
    struct schema_poller *poller = CONTAINER_OF(timer, struct schema_poller, timer);
    if (!poller->is_polling)
        begin(poller);
    else if (!poller->has_fingerprint || ev_now(loop) - poller->started_at > POLL_LIMIT_S)
        schema_poller_reconnect(poller);
}

static void on_done(struct job *job, bool stopping)
{
    struct schema_poller *poller = CONTAINER_OF(job, struct schema_poller, job);
    if (stopping)
        return;

    poller->hooks->end(poller->context, poller->failed ? &poller->error : NULL);
    poller->is_polling = false;

    bool lost_a_race = poller->failed && poller->error.code == ERR_TABLE_LOCKED;
    if (poller->is_wanted)
        begin(poller);
    else
        set_timer(poller, lost_a_race ? RETRY_S : INTERVAL_S);
}

void schema_poller_poll_now(struct schema_poller *poller)
{
    poller->is_wanted = true;
    if (!poller->is_polling)
        begin(poller);
}

const atomic_bool *schema_poller_stopping(const struct schema_poller *poller)
{
    return &poller->stopping;
}

struct schema_poller *schema_poller_new(struct ev_loop *loop, const struct settings *settings,
                                        const struct schema_poller_hooks *hooks, void *context)
{
    struct schema_poller *poller = mem_alloc(sizeof *poller);
    *poller = (struct schema_poller){.loop = loop,
                                     .settings = settings,
                                     .hooks = hooks,
                                     .context = context,
                                     .job = {.run = run, .on_done = on_done},
                                     .socket = -1};
    pthread_mutex_init(&poller->socket_lock, NULL);
    ev_timer_init(&poller->timer, on_timer, 0, 0);
    worker_init(&poller->worker, loop);
    return poller;
}

void schema_poller_free(struct schema_poller *poller)
{
    poller->stopping = true;
    if (poller->is_polling)
        schema_poller_reconnect(poller);
    worker_fini(&poller->worker);

    ev_timer_stop(poller->loop, &poller->timer);
    replace_conn(poller, NULL);
    pthread_mutex_destroy(&poller->socket_lock);
    catalog_unref(poller->latest);
    free(poller);
}
