#include "feed/link.h"

#include "base/asset.h"
#include "base/buf.h"
#include "base/log.h"
#include "base/vec.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

static bool is_ready(struct pollfd wanted, int timeout_ms)
{
    int ready;
    do
        ready = poll(&wanted, 1, timeout_ms);
    while (ready < 0 && errno == EINTR);
    return ready > 0;
}

static bool readable(int fd, int timeout_ms)
{
    return is_ready((struct pollfd){.fd = fd, .events = POLLIN}, timeout_ms);
}

bool link_poll(PGconn *conn, int timeout_ms)
{
    return db_has_decrypted_input(conn) || readable(PQsocket(conn), timeout_ms);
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
               asset_text("server/feed/sql/working.sql"));
    bool idle = false;
    for (bool more = PQsendQuery(probe, sql.data); more;) {
        if (PQisBusy(probe)) {
            more = link_poll(probe, LINK_PATIENCE_MS) && PQconsumeInput(probe);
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

static void cut_if_dead(const PQconninfoOption *options, int fd)
{
    enum { IN_FLIGHT_MS = 200 };
    if (!is_surely_idle(options) || readable(fd, IN_FLIGHT_MS))
        return;
    log_warning("a connection to PostgreSQL has gone silent");
    shutdown(fd, SHUT_RDWR);
}

void link_cut_if_dead(PGconn *conn)
{
    PQconninfoOption *options = PQconninfo(conn);
    cut_if_dead(options, PQsocket(conn));
    PQconninfoFree(options);
}

/* A non-blocking connection may still have output to send. */
static bool can_go_on(PGconn *conn)
{
    short events = PQflush(conn) == 0 ? POLLIN : POLLIN | POLLOUT;
    return PQstatus(conn) != CONNECTION_OK || db_has_decrypted_input(conn) ||
           is_ready((struct pollfd){.fd = PQsocket(conn), .events = events}, LINK_PATIENCE_MS);
}

bool link_read(PGconn *conn)
{
    while (!can_go_on(conn))
        link_cut_if_dead(conn);
    return PQconsumeInput(conn);
}

PGresult *link_next_result(PGconn *conn)
{
    while (PQisBusy(conn) && link_read(conn))
        continue;
    return PQgetResult(conn);
}

/* It has copies, because libpq may close its socket at any moment. */
struct link_guard {
    PQconninfoOption *options;
    int socket, stop;
    int leader; /* for link_guard_tie(), or -1 */
    pthread_t thread;
};

static void *keep_guard(void *context)
{
    const struct link_guard *guard = context;
    while (!readable(guard->stop, LINK_PATIENCE_MS))
        cut_if_dead(guard->options, guard->socket);
    return NULL;
}

static void *keep_tie(void *context)
{
    const struct link_guard *guard = context;
    struct pollfd ends[] = {{.fd = guard->leader, .events = POLLRDHUP},
                            {.fd = guard->stop, .events = POLLIN}};
    while (poll(ends, COUNT_OF(ends), -1) <= 0)
        continue;
    if (ends[0].revents)
        shutdown(guard->socket, SHUT_RDWR);
    return NULL;
}

static struct link_guard *start_guard(PGconn *conn, int leader, void *(*keep)(void *context))
{
    struct link_guard *guard = mem_alloc(sizeof *guard);
    *guard = (struct link_guard){
        .options = PQconninfo(conn),
        .socket = dup(PQsocket(conn)),
        .stop = eventfd(0, EFD_CLOEXEC),
        .leader = leader,
    };
    if (guard->stop < 0 || pthread_create(&guard->thread, NULL, keep, guard) != 0)
        abort();
    return guard;
}

struct link_guard *link_guard_start(PGconn *conn)
{
    return start_guard(conn, -1, keep_guard);
}

struct link_guard *link_guard_tie(PGconn *conn, PGconn *leader)
{
    return start_guard(conn, dup(PQsocket(leader)), keep_tie);
}

void link_guard_stop(struct link_guard *guard)
{
    eventfd_write(guard->stop, 1);
    pthread_join(guard->thread, NULL);
    close(guard->stop);
    close(guard->socket);
    if (guard->leader >= 0)
        close(guard->leader);
    PQconninfoFree(guard->options);
    free(guard);
}
