#include "writer.h"

#include "base/clock.h"
#include "db/libpq.h"
#include "talk.h"

#include <sys/timerfd.h>
#include <unistd.h>

PGconn *writer_connect(const char *url)
{
    struct error err;
    PGconn *conn = db_connect(url, "bench", DB_LINK_PLAIN, &err);
    if (!conn)
        talk_die("cannot reach PostgreSQL: %s", err.message);
    return conn;
}

static void send_due(struct writer *writer)
{
    int64_t now_us = clock_us();
    for (struct writer_conn *idle = writer->conns; idle < writer->conns + WRITER_CONNECTIONS;
         idle++) {
        if (writer->sent >= writer->count || writer->due_us[writer->sent] > now_us)
            return;
        if (idle->busy)
            continue;
        char number[16];
        const char *param = number;
        snprintf(number, sizeof number, "%u", writer->first_write + writer->sent);
        if (!PQsendQueryPrepared(idle->conn, "write", 1, &param, NULL, NULL, 0))
            talk_die("cannot write: %s", PQerrorMessage(idle->conn));
        idle->busy = true;
        idle->index = writer->sent++;
    }
}

static void on_answer(struct watch *watch)
{
    struct writer_conn *conn = CONTAINER_OF(watch, struct writer_conn, watch);
    if (!PQconsumeInput(conn->conn))
        talk_die("lost PostgreSQL: %s", PQerrorMessage(conn->conn));
    while (conn->busy && !PQisBusy(conn->conn)) {
        PGresult *result = PQgetResult(conn->conn);
        if (result && PQresultStatus(result) == PGRES_FATAL_ERROR)
            talk_die("a write failed: %s", PQresultErrorMessage(result));
        conn->busy = result != NULL;
        PQclear(result);
        if (!conn->busy) {
            conn->writer->committed_us[conn->index] = clock_us();
            conn->writer->committed++;
        }
    }
    send_due(conn->writer);
}

static void on_tick(struct watch *watch)
{
    struct writer *writer = CONTAINER_OF(watch, struct writer, tick);
    uint64_t ticks;
    if (read(writer->timer, &ticks, sizeof ticks) > 0)
        send_due(writer);
}

void writer_init(struct writer *writer, int poller, const char *url, const char *sql)
{
    static const Oid int4 = 23;
    *writer = (struct writer){
        .tick.on_readable = on_tick,
        .timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK),
        .first_write = 1,
    };
    watch_start(poller, writer->timer, &writer->tick);
    for (struct writer_conn *conn = writer->conns; conn < writer->conns + WRITER_CONNECTIONS;
         conn++) {
        *conn = (struct writer_conn){{on_answer}, writer, writer_connect(url), false, 0};
        PGresult *prepared = PQprepare(conn->conn, "write", sql, 1, &int4);
        if (PQresultStatus(prepared) != PGRES_COMMAND_OK)
            talk_die("cannot prepare the write: %s", PQresultErrorMessage(prepared));
        PQclear(prepared);
        watch_start(poller, PQsocket(conn->conn), &conn->watch);
    }
}

static struct timespec timespec_of(int64_t ns)
{
    return (struct timespec){ns / 1000000000, ns % 1000000000};
}

void writer_plan(struct writer *writer, int64_t start_us, double rate, uint32_t count)
{
    int64_t period_ns = (int64_t)(1e9 / rate);
    writer->first_write += writer->sent;
    writer->count = count;
    writer->sent = writer->committed = 0;
    writer->due_us = mem_resize(writer->due_us, count, sizeof(int64_t));
    writer->committed_us = mem_resize(writer->committed_us, count, sizeof(int64_t));
    for (uint32_t i = 0; i < count; i++)
        writer->due_us[i] = writer->committed_us[i] = start_us + i * period_ns / 1000;
    struct itimerspec ticks = {timespec_of(period_ns), timespec_of(start_us * 1000)};
    timerfd_settime(writer->timer, TFD_TIMER_ABSTIME, &ticks, NULL);
}

void writer_stop(struct writer *writer, int poller)
{
    timerfd_settime(writer->timer, 0, &(struct itimerspec){0}, NULL);
    writer->count = writer->sent;
    while (writer->committed < writer->sent)
        watch_poll(poller, 100);
}
