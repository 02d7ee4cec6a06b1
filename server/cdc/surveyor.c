#include "cdc/surveyor.h"

#include "base/worker.h"
#include "db/dial.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

static const double INTERVAL_S = 1, RETRY_S = 0.1, PATIENCE_S = 10, PROVISIONING_PATIENCE_S = 120;

/* Dynamic SQL can name any number of tables. Those past the limit are left to rechecks. */
enum { MAX_HIDDEN_READS = 1000 };

struct surveyor {
    struct ev_loop *loop;
    surveyed_fn *on_surveyed;
    void *context;

    ev_timer timer; /* until the next survey, or until the running one is overdue */
    struct worker worker;
    struct job job;
    bool running, asked;
    ev_tstamp started_at;
    unsigned errands, forgotten;
    struct nonce nonce;
    bool wal_streamed, wal_refused;
    struct error wal_refusal;
    VEC(struct hidden_read) hidden_reads;

    /* The thread's while it runs. */
    struct survey survey;
    struct survey_memory memory;
    PGconn *conn;

    /* A copy of the connection's socket, by which the loop can end a call that hangs. */
    pthread_mutex_t socket_lock;
    int socket;
    atomic_bool stopping;
};

static void replace_conn(struct surveyor *surveyor, PGconn *conn)
{
    PQfinish(surveyor->conn);
    surveyor->conn = conn;
    pthread_mutex_lock(&surveyor->socket_lock);
    if (surveyor->socket >= 0)
        close(surveyor->socket);
    surveyor->socket = conn ? fcntl(PQsocket(conn), F_DUPFD_CLOEXEC, 0) : -1;
    pthread_mutex_unlock(&surveyor->socket_lock);
}

static void interrupt(struct surveyor *surveyor)
{
    pthread_mutex_lock(&surveyor->socket_lock);
    if (surveyor->socket >= 0)
        shutdown(surveyor->socket, SHUT_RDWR);
    pthread_mutex_unlock(&surveyor->socket_lock);
}

static bool attempt(struct surveyor *surveyor)
{
    struct survey *survey = &surveyor->survey;
    const char *url = surveyor->memory.provisioner.settings->database_url;
    if (!surveyor->conn && !surveyor->stopping)
        replace_conn(surveyor, db_dial_blocking(url, "rowcast schema", DB_LINK_PLAIN,
                                                &surveyor->stopping, &survey->error));
    if (!surveyor->conn || surveyor->stopping)
        return false;
    if (survey_run(survey, &surveyor->memory, surveyor->conn))
        return true;
    if (survey->error.code == ERR_UNAVAILABLE ||
        PQtransactionStatus(surveyor->conn) != PQTRANS_IDLE)
        replace_conn(surveyor, NULL);
    return false;
}

/* Losing an old connection says nothing yet about the database. */
static void work(struct job *job)
{
    struct surveyor *surveyor = CONTAINER_OF(job, struct surveyor, job);
    bool was_connected = surveyor->conn != NULL;
    bool done = attempt(surveyor) || (was_connected && !surveyor->conn && attempt(surveyor));
    surveyor->survey.failed = !done;
}

static void set_timer(struct surveyor *surveyor, double after_s)
{
    surveyor->timer.repeat = after_s;
    ev_timer_again(surveyor->loop, &surveyor->timer);
}

static void hand_over_hidden_reads(struct surveyor *surveyor)
{
    struct survey_memory *memory = &surveyor->memory;
    for (size_t i = memory->hidden_reads.count; i < surveyor->hidden_reads.count; i++) {
        VEC_PUSH(&memory->hidden_reads, surveyor->hidden_reads.items[i]);
        memory->fingerprint = 0; /* as if the schema had moved */
    }
}

static void hand_over_wal_outcome(struct surveyor *surveyor)
{
    struct wal_fallback *fallback = &surveyor->memory.provisioner.wal_fallback;
    if (surveyor->wal_streamed && !fallback->is_active)
        wal_fallback_forget(fallback);
    if (surveyor->wal_refused)
        wal_fallback_begin(fallback, &surveyor->wal_refusal);
    surveyor->wal_streamed = surveyor->wal_refused = false;
}

static void start(struct surveyor *surveyor)
{
    hand_over_hidden_reads(surveyor);
    hand_over_wal_outcome(surveyor);
    surveyor->survey = (struct survey){.errands = surveyor->errands, .nonce = surveyor->nonce};
    surveyor->errands = surveyor->forgotten = 0;
    surveyor->asked = false;
    surveyor->running = true;
    surveyor->started_at = ev_now(surveyor->loop);
    set_timer(surveyor, PATIENCE_S);
    worker_submit(&surveyor->worker, &surveyor->job);
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, int revents)
{
    (void)revents;
    struct surveyor *surveyor = CONTAINER_OF(timer, struct surveyor, timer);
    if (!surveyor->running)
        start(surveyor);
    else if (!surveyor->memory.provisioning ||
             ev_now(loop) - surveyor->started_at > PROVISIONING_PATIENCE_S)
        interrupt(surveyor);
}

static void on_finished(struct job *job, bool stopping)
{
    struct surveyor *surveyor = CONTAINER_OF(job, struct surveyor, job);
    struct survey *survey = &surveyor->survey;
    if (stopping) {
        survey_fini(survey);
        return;
    }
    survey->errands &= ~surveyor->forgotten;
    if (survey->failed) {
        surveyor->errands |= survey->errands;
        survey->errands = 0;
    }
    surveyor->on_surveyed(surveyor->context, survey);
    bool lost_a_race = survey->failed && survey->error.code == ERR_TABLE_LOCKED;
    survey_fini(survey);
    surveyor->running = false;
    if (surveyor->asked)
        start(surveyor);
    else
        set_timer(surveyor, lost_a_race ? RETRY_S : INTERVAL_S);
}

struct surveyor *surveyor_new(struct ev_loop *loop, const struct settings *settings,
                              int instance_id, surveyed_fn *on_surveyed, void *context)
{
    struct surveyor *surveyor = mem_alloc(sizeof *surveyor);
    surveyor->loop = loop;
    surveyor->on_surveyed = on_surveyed;
    surveyor->context = context;
    surveyor->memory.provisioner = (struct provisioner){
        .settings = settings, .instance_id = instance_id, .stopping = &surveyor->stopping};
    surveyor->socket = -1;
    pthread_mutex_init(&surveyor->socket_lock, NULL);
    ev_timer_init(&surveyor->timer, on_timer, 0, 0);
    surveyor->job = (struct job){.run = work, .on_done = on_finished};
    worker_init(&surveyor->worker, loop);
    return surveyor;
}

void surveyor_free(struct surveyor *surveyor)
{
    surveyor->stopping = true;
    if (surveyor->running)
        interrupt(surveyor);
    worker_fini(&surveyor->worker);
    ev_timer_stop(surveyor->loop, &surveyor->timer);
    replace_conn(surveyor, NULL);
    pthread_mutex_destroy(&surveyor->socket_lock);
    survey_memory_fini(&surveyor->memory);
    VEC_FINI(&surveyor->hidden_reads);
    free(surveyor);
}

void surveyor_ask(struct surveyor *surveyor, unsigned errands)
{
    surveyor->errands |= errands;
    surveyor->asked = true;
    if (!surveyor->running)
        start(surveyor);
}

void surveyor_ask_probe(struct surveyor *surveyor, const struct nonce *nonce)
{
    surveyor->nonce = *nonce;
    surveyor_ask(surveyor, ERRAND_RENEW | ERRAND_PROBE);
}

void surveyor_learn(struct surveyor *surveyor, struct hidden_read read)
{
    if (surveyor->hidden_reads.count == MAX_HIDDEN_READS)
        return;
    VEC_EACH (known, &surveyor->hidden_reads)
        if (known->reader == read.reader && known->table == read.table)
            return;
    VEC_PUSH(&surveyor->hidden_reads, read);
    surveyor_ask(surveyor, 0);
}

void surveyor_reset(struct surveyor *surveyor)
{
    surveyor->forgotten = ERRAND_PROBE | ERRAND_WRITERS;
    surveyor->errands &= ~surveyor->forgotten;
    interrupt(surveyor);
}

void surveyor_note_wal_streaming(struct surveyor *surveyor)
{
    surveyor->wal_streamed = true;
}

void surveyor_refuse_wal(struct surveyor *surveyor, const struct error *why)
{
    surveyor->wal_refused = true;
    surveyor->wal_refusal = *why;
}
