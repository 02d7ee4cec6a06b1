#include "feed/source/journal/keeper.h"

#include "feed/backlog.h"
#include "feed/source/journal/journal.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <time.h>

enum { RETRY_S = 1, VISIT_EVERY_S = 2, UNCONFIGURED_VISIT_EVERY_S = 60, STOP_PATIENCE_S = 1 };

struct journal_keeper {
    char *url;
    struct journal_setup setup;
    pthread_t thread;
    sem_t stop;
    _Atomic bool ready;

    PGconn *conn;
    enum journal_visit visit;
    struct error logged; /* a failure that lasts is logged once */
    struct backlog_report reported;
};

static bool keep(struct journal_keeper *keeper, struct error *err)
{
    if (!keeper->conn)
        keeper->conn = db_connect(keeper->url, "rowcast journal", DB_LINK_PLAIN, err);
    if (!keeper->conn)
        return false;
    bool provisioned = journal_provision(keeper->conn, &keeper->setup, keeper->visit, err);
    if (provisioned || !error_kinds[err->code].retry)
        keeper->ready = true;
    if (provisioned)
        keeper->visit = JOURNAL_LATER;
    struct error unreported;
    return journal_retain(keeper->conn, &keeper->setup, provisioned ? err : &unreported) &&
           provisioned;
}

/* Returns the seconds until the next one. */
static int visit(struct journal_keeper *keeper)
{
    struct error err = {0};
    bool kept = keep(keeper, &err);
    bool configured = keeper->setup.configured;
    if (!kept && strcmp(err.message, keeper->logged.message) != 0)
        log_failure(configured ? LEVEL_WARNING : LEVEL_DEBUG, "keeping the journal", &err);
    keeper->logged = kept ? (struct error){0} : err;
    if (keeper->conn && !backlog_report_stopped(keeper->conn, &keeper->reported, &err))
        log_failure(LEVEL_DEBUG, "looking for stopped feeds", &err);
    if (!configured || PQstatus(keeper->conn) != CONNECTION_OK) {
        PQfinish(keeper->conn);
        keeper->conn = NULL;
    }
    if (!configured)
        return UNCONFIGURED_VISIT_EVERY_S;
    return keeper->ready ? VISIT_EVERY_S : RETRY_S;
}

static struct timespec seconds_from_now(int seconds)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    time.tv_sec += seconds;
    return time;
}

static void *run(void *context)
{
    struct journal_keeper *keeper = context;
    struct timespec next;
    do
        next = seconds_from_now(visit(keeper));
    while (sem_timedwait(&keeper->stop, &next) != 0);
    PQfinish(keeper->conn);
    return NULL;
}

struct journal_keeper *journal_keeper_start(const struct settings *settings)
{
    struct journal_keeper *keeper = mem_alloc(sizeof *keeper);
    keeper->url = mem_strdup(settings->database_url);
    journal_setup_init(&keeper->setup, settings);
    keeper->ready = !keeper->setup.configured;
    sem_init(&keeper->stop, false, 0);

    /* Signals are for the thread that started this one. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&keeper->thread, NULL, run, keeper) != 0)
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return keeper;
}

bool journal_keeper_is_ready(const struct journal_keeper *keeper)
{
    return keeper->ready;
}

void journal_keeper_stop(struct journal_keeper *keeper)
{
    if (!keeper)
        return;
    sem_post(&keeper->stop);
    /* A thread that waits for the database is left to end with the process. */
    struct timespec deadline = seconds_from_now(STOP_PATIENCE_S);
    if (pthread_timedjoin_np(keeper->thread, NULL, &deadline) != 0)
        return;
    sem_destroy(&keeper->stop);
    journal_setup_fini(&keeper->setup);
    free(keeper->url);
    free(keeper);
}
