#include "db/dead_link.h"

#include "base/asset.h"
#include "base/buf.h"
#include "base/log.h"
#include "base/thread.h"
#include "base/vec.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { SLICE_MS = 100, PATIENCE_MS = 5000, IN_FLIGHT_MS = 200 };

struct link_probe {
    struct thread *thread;
    PQconninfoOption *options; /* of the silent connection */
    bool is_dead;
};

static bool is_ready(PGconn *conn, int timeout_ms)
{
    struct pollfd socket = {.events = PQflush(conn) == 0 ? POLLIN : POLLIN | POLLOUT};
    socket.fd = PQsocket(conn);
    return PQstatus(conn) != CONNECTION_OK || db_has_decrypted_input(conn) ||
           poll(&socket, 1, timeout_ms) > 0;
}

/* Opens a second connection like the first. NULL if that fails; `*refused` says if it was told no.
 */
static PGconn *connect_like(const PQconninfoOption *options, bool *refused)
{
    VEC(const char *) keywords = {0};
    VEC(const char *) values = {0};
    for (const PQconninfoOption *option = options; option && option->keyword; option++) {
        VEC_PUSH(&keywords, option->keyword);
        VEC_PUSH(&values, strcmp(option->keyword, "replication") == 0 ? NULL : option->val);
    }
    VEC_PUSH(&keywords, NULL);
    VEC_PUSH(&values, NULL);

    PGconn *probe = PQconnectdbParams(keywords.items, values.items, false);
    if (PQstatus(probe) != CONNECTION_OK) {
        PQfinish(probe);
        probe = NULL;
        *refused = PQpingParams(keywords.items, values.items, false) == PQPING_OK;
    }
    VEC_FINI(&keywords);
    VEC_FINI(&values);
    return probe;
}

/*
 * True only on evidence: the server cannot be reached, or says that nothing of ours is at work. A
 * refused login, an error or a pooler's queue proves nothing about the first connection.
 */
static bool is_surely_idle(const PQconninfoOption *options)
{
    bool refused = false;
    PGconn *probe = connect_like(options, &refused);
    if (!probe)
        return !refused;

    /* Under a role that the login is set to take, its own sessions' state would be hidden. */
    struct buf sql = {0};
    buf_printf(&sql, "SET LOCAL ROLE NONE; SET LOCAL search_path = pg_catalog, pg_temp; %s",
               asset_text("server/db/dead_link.sql"));
    bool idle = false;
    for (bool more = PQsendQuery(probe, sql.data); more;) {
        if (PQisBusy(probe)) {
            more = is_ready(probe, PATIENCE_MS) && PQconsumeInput(probe);
            continue;
        }
        PGresult *answer = PQgetResult(probe);
        idle |= PQntuples(answer) == 1 && !db_flag(answer, 0, 0);
        more = answer != NULL;
        PQclear(answer);
    }

    buf_fini(&sql);
    PQfinish(probe);
    return idle;
}

static void run_probe(struct thread *thread, void *context)
{
    (void)thread;
    struct link_probe *probe = context;
    probe->is_dead = is_surely_idle(probe->options);
}

static void probe_free(void *context)
{
    struct link_probe *probe = context;
    PQconninfoFree(probe->options);
    free(probe);
}

void link_wait_fini(struct link_wait *wait)
{
    if (wait->probe)
        thread_abandon(wait->probe->thread, probe_free);
    *wait = (struct link_wait){0};
}

bool link_wait(struct link_wait *wait, PGconn *conn)
{
    if (is_ready(conn, SLICE_MS)) {
        link_wait_fini(wait);
        return true;
    }

    wait->silent_ms += SLICE_MS;
    if (wait->silent_ms == PATIENCE_MS) {
        wait->probe = mem_alloc(sizeof *wait->probe);
        wait->probe->options = PQconninfo(conn);
        wait->probe->thread = thread_start(run_probe, wait->probe);
    } else if (wait->probe && thread_await(wait->probe->thread, 0)) {
        /* The backend may be idle because its answer is on the way. */
        if (wait->probe->is_dead && !is_ready(conn, IN_FLIGHT_MS)) {
            log_warning("a connection to PostgreSQL has gone silent");
            shutdown(PQsocket(conn), SHUT_RDWR);
        }
        link_wait_fini(wait);
    }
    return false;
}

bool link_read(PGconn *conn)
{
    struct link_wait wait = {0};
    while (!link_wait(&wait, conn))
        continue;
    return PQconsumeInput(conn);
}

/* The sockets are copies, because libpq may close its own at any moment. */
struct link_tie {
    struct thread *thread;
    int socket, leader;
};

static void keep_tie(struct thread *thread, void *context)
{
    const struct link_tie *tie = context;
    struct pollfd leader = {.fd = tie->leader, .events = POLLRDHUP};
    while (poll(&leader, 1, 0) <= 0)
        if (!thread_sleep(thread, SLICE_MS))
            return;
    shutdown(tie->socket, SHUT_RDWR);
}

struct link_tie *link_tie(PGconn *conn, PGconn *leader)
{
    struct link_tie *tie = mem_alloc(sizeof *tie);
    tie->socket = fcntl(PQsocket(conn), F_DUPFD_CLOEXEC, 0);
    tie->leader = fcntl(PQsocket(leader), F_DUPFD_CLOEXEC, 0);
    tie->thread = thread_start(keep_tie, tie);
    return tie;
}

void link_untie(struct link_tie *tie)
{
    thread_join(tie->thread);
    close(tie->socket);
    close(tie->leader);
    free(tie);
}
