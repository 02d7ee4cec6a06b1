#include "feed/source/journal/keeper.h"

#include "base/thread.h"
#include "feed/backlog.h"
#include "feed/source/journal/journal.h"

enum { RETRY_S = 1, VISIT_EVERY_S = 2, UNCONFIGURED_VISIT_EVERY_S = 60, STOP_PATIENCE_S = 1 };

struct journal_keeper {
    char *url;
    struct journal_setup setup;
    struct thread *thread;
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

static void run(struct thread *thread, void *context)
{
    while (thread_sleep(thread, visit(context) * 1000L))
        continue;
}

static void keeper_free(void *context)
{
    struct journal_keeper *keeper = context;
    PQfinish(keeper->conn);
    journal_setup_fini(&keeper->setup);
    free(keeper->url);
    free(keeper);
}

struct journal_keeper *journal_keeper_start(const struct settings *settings)
{
    struct journal_keeper *keeper = mem_alloc(sizeof *keeper);
    keeper->url = mem_strdup(settings->database_url);
    journal_setup_init(&keeper->setup, settings);
    keeper->ready = !keeper->setup.configured;
    keeper->thread = thread_start(run, keeper);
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

    /* A thread that waits for the database is left to end with the process. */
    thread_ask_to_stop(keeper->thread);
    thread_await(keeper->thread, STOP_PATIENCE_S * 1000L);
    thread_abandon(keeper->thread, keeper_free);
}
