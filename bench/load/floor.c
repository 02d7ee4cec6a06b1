#include "floor.h"

#include "base/clock.h"
#include "talk.h"

static PGresult *must(PGresult *result)
{
    if (PQresultStatus(result) == PGRES_FATAL_ERROR)
        talk_die("the floor failed: %s", PQresultErrorMessage(result));
    return result;
}

static void read_twice(struct floor *floor, const char *key)
{
    PQclear(must(PQexecPrepared(floor->conn, "read", 1, &key, NULL, NULL, 0)));
    PGresult *result = must(PQexecPrepared(floor->conn, "read", 1, &key, NULL, NULL, 0));
    struct json_span row = {PQgetvalue(result, 0, 0), (size_t)PQgetlength(result, 0, 0)};
    client_saw(floor->client, json_span_size(json_span_member(row, "stamp")), clock_us());
    PQclear(result);
}

static void on_readable(struct watch *watch)
{
    struct floor *floor = CONTAINER_OF(watch, struct floor, watch);
    if (!PQconsumeInput(floor->conn))
        talk_die("lost PostgreSQL: %s", PQerrorMessage(floor->conn));
    for (PGnotify *notification; (notification = PQnotifies(floor->conn)); PQfreemem(notification))
        read_twice(floor, notification->extra);
}

void floor_start(struct floor *floor, struct audience *audience, PGconn *conn, const char *read_sql)
{
    *floor = (struct floor){{on_readable}, conn, &audience->clients[0]};
    PQclear(must(PQprepare(conn, "read", read_sql, 1, NULL)));
    PQclear(must(PQexec(conn, "LISTEN floor")));
    watch_start(audience->poller, PQsocket(conn), &floor->watch);
}
