#include "feed/link.h"

#include "base/asset.h"
#include "base/log.h"
#include "base/vec.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

bool link_poll(const PGconn *conn, int timeout_ms)
{
    struct pollfd input = {.fd = PQsocket(conn), .events = POLLIN};
    int ready;
    do
        ready = poll(&input, 1, timeout_ms);
    while (ready < 0 && errno == EINTR);
    return ready > 0;
}

static PGconn *connect_like(PGconn *conn)
{
    PQconninfoOption *options = PQconninfo(conn);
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
    PQconninfoFree(options);
    return twin;
}

static bool is_working(PGconn *conn)
{
    PGconn *twin = connect_like(conn);
    bool answered = PQsendQuery(twin, asset_text("server/feed/sql/working.sql"));
    while (answered && PQisBusy(twin))
        answered = link_poll(twin, LINK_PATIENCE_MS) && PQconsumeInput(twin);
    PGresult *answer = answered ? PQgetResult(twin) : NULL;
    bool working = PQntuples(answer) == 1 && *PQgetvalue(answer, 0, 0) == 't';
    PQclear(answer);
    PQfinish(twin);
    return working;
}

void link_cut_if_dead(PGconn *conn)
{
    enum { IN_FLIGHT_MS = 200 };
    if (is_working(conn) || link_poll(conn, IN_FLIGHT_MS))
        return;
    log_warning("a connection to PostgreSQL has gone silent");
    shutdown(PQsocket(conn), SHUT_RDWR);
}

bool link_read(PGconn *conn)
{
    while (PQstatus(conn) == CONNECTION_OK && !link_poll(conn, LINK_PATIENCE_MS))
        link_cut_if_dead(conn);
    return PQconsumeInput(conn);
}
