#include "cdc/probe.h"

#include "base/clock.h"
#include "base/hash.h"
#include "cdc/announcement.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

struct nonce nonce_new(void)
{
    struct nonce nonce;
    snprintf(nonce.text, sizeof nonce.text, "%016" PRIx64, random_u64());
    return nonce;
}

bool probe_send(PGconn *conn, const struct nonce *nonce, struct error *err)
{
    return db_ok(db_query(conn, "select pg_catalog.pg_notify('" CHANNEL_MARKS "', $1)",
                          PARAMS(nonce->text), err)) ||
           probe_explain_refusal(err);
}

bool probe_explain_silence(struct error *err)
{
    return error_set(err, ERR_UNAVAILABLE,
                     "set DATABASE_DIRECT_URL to the same database, past any pooler",
                     "LISTEN hears nothing from other connections: DATABASE_DIRECT_URL leads to a "
                     "transaction pooler such as PgBouncer, or to another database");
}

bool probe_explain_refusal(struct error *err)
{
    if (strcmp(err->sqlstate, "25006") != 0)
        return false;
    return error_set(err, ERR_UNAVAILABLE,
                     "point DATABASE_URL and DATABASE_DIRECT_URL at the primary",
                     "the database is a standby, where LISTEN and NOTIFY do not work");
}

static bool await_nonce(PGconn *listener, const struct nonce *nonce)
{
    int64_t deadline_us = clock_us() + PROBE_TIMEOUT_MS * 1000L;
    struct pollfd socket = {.fd = PQsocket(listener), .events = POLLIN};
    bool heard = false;
    while (!heard && clock_us() < deadline_us && poll(&socket, 1, 100) >= 0 &&
           PQconsumeInput(listener)) {
        for (PGnotify *notification; (notification = PQnotifies(listener));) {
            heard |= strcmp(notification->extra, nonce->text) == 0;
            PQfreemem(notification);
        }
    }
    return heard;
}

bool probe_listen(const struct settings *settings, PGconn *conn, struct error *err)
{
    PGconn *listener =
        db_connect(settings->database_direct_url, "rowcast probe", DB_LINK_PLAIN, err);
    struct nonce nonce = nonce_new();
    bool works = listener &&
                 (db_run(listener, "LISTEN " CHANNEL_MARKS, err) || probe_explain_refusal(err)) &&
                 probe_send(conn, &nonce, err) &&
                 (await_nonce(listener, &nonce) || probe_explain_silence(err));
    PQfinish(listener);
    return works;
}
