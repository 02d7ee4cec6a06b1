#include "feed/link.h"

#include "base/asset.h"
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

static PGconn *connect_like(const PQconninfoOption *options)
{
    VEC(const char *) keywords = {0};
    VEC(const char *) values = {0};
    for (const PQconninfoOption *option = options; option && option->keyword; option++) {
        VEC_PUSH(&keywords, option->keyword);
        VEC_PUSH(&values, strcmp(option->keyword, "replication") == 0 ? NULL : option->val);
    }
    VEC_PUSH(&keywords, NULL);
    VEC_PUSH(&values, NULL);
    PGconn *twin = PQconnectdbParams(keywords.items, values.items, false);
    VEC_FINI(&keywords);
    VEC_FINI(&values);
    return twin;
}

static bool is_working(const PQconninfoOption *options)
{
    PGconn *twin = connect_like(options);
    bool answered = PQsendQuery(twin, asset_text("server/feed/sql/working.sql"));
    while (answered && PQisBusy(twin))
        answered = link_poll(twin, LINK_PATIENCE_MS) && PQconsumeInput(twin);
    PGresult *answer = answered ? PQgetResult(twin) : NULL;
    bool working = PQntuples(answer) == 1 && db_flag(answer, 0, 0);
    PQclear(answer);
    PQfinish(twin);
    return working;
}

static void cut_if_dead(const PQconninfoOption *options, int fd)
{
    enum { IN_FLIGHT_MS = 200 };
    if (is_working(options) || readable(fd, IN_FLIGHT_MS))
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
    pthread_t thread;
};

static void *keep_guard(void *context)
{
    const struct link_guard *guard = context;
    while (!readable(guard->stop, LINK_PATIENCE_MS))
        cut_if_dead(guard->options, guard->socket);
    return NULL;
}

struct link_guard *link_guard_start(PGconn *conn)
{
    struct link_guard *guard = mem_alloc(sizeof *guard);
    guard->options = PQconninfo(conn);
    guard->socket = dup(PQsocket(conn));
    guard->stop = eventfd(0, EFD_CLOEXEC);
    if (guard->stop < 0 || pthread_create(&guard->thread, NULL, keep_guard, guard) != 0)
        abort();
    return guard;
}

void link_guard_stop(struct link_guard *guard)
{
    eventfd_write(guard->stop, 1);
    pthread_join(guard->thread, NULL);
    close(guard->stop);
    close(guard->socket);
    PQconninfoFree(guard->options);
    free(guard);
}
