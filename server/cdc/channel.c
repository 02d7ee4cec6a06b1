#include "cdc/channel.h"

#include "base/asset.h"
#include "db/locks.h"
#include "db/replication.h"
#include "db/values.h"

#include <stdio.h>

enum { HEARTBEAT_S = 2, PATIENCE_MS = 5000 };

struct channel {
    struct ev_loop *loop;
    const struct channel_events *events;
    void *context;
    int instance_id;

    struct db_conn *conn;
    struct spill *spill; /* NULL at application level */
    ev_timer heartbeat;
    bool started;
    enum capture_mode mode;

    struct nonce nonce; /* the probe's, then the latest watermark's */
    bool awaits_nonce;
    int marks_under_way;
    bool flushing_wal, flush_wal_again;
};

static bool succeeded(struct channel *channel, const struct error *err)
{
    if (err)
        db_conn_abandon(channel->conn, err);
    return !err;
}

static void finish_mark(struct channel *channel)
{
    if (!channel->awaits_nonce && channel->marks_under_way == 0)
        channel->events->marked(channel->context);
}

static void on_mark_row(void *context, PGresult *result)
{
    struct channel *channel = context;
    if (channel->spill)
        spill_note_transaction(channel->spill, (uint64_t)db_number(result, 0, 0));
    PQclear(result);
}

static void on_mark_sent(void *context, const struct error *err)
{
    struct channel *channel = context;
    channel->marks_under_way--;
    if (succeeded(channel, err))
        finish_mark(channel);
}

void channel_mark(struct channel *channel)
{
    channel->marks_under_way++;
    if (channel->spill)
        spill_send_read(channel->spill);
    if (channel->spill && spill_channel_is_closed(channel->spill)) {
        db_flush(channel->conn, on_mark_sent, channel);
        return;
    }

    channel->nonce = nonce_new();
    channel->awaits_nonce = true;
    struct db_statement mark = {.sql = "select pg_current_xact_id(), pg_notify('" CHANNEL_MARKS
                                       "', $1)",
                                .param_count = 1,
                                .params = (const char *[]){channel->nonce.text},
                                .prepare = true};
    db_send(channel->conn, &mark, on_mark_row, channel);
    db_flush(channel->conn, on_mark_sent, channel);
}

static void on_standbys_checked(void *context, PGresult *result)
{
    struct channel *channel = context;
    bool would_count = db_flag(result, 0, 0);
    PQclear(result);

    struct error err;
    if (!would_count) {
        channel->events->is_no_standby(channel->context);
    } else {
        replication_refuse_synchronous(&err);
        db_conn_abandon(channel->conn, &err);
    }
}

static void beat(struct channel *channel)
{
    if (channel->mode == CAPTURE_WAL)
        db_send(channel->conn,
                &(struct db_statement){.sql = "select " REPLICATION_IS_SYNCHRONOUS_SQL},
                on_standbys_checked, channel);
    if (channel->spill)
        spill_send_attendance(channel->spill);
    channel_mark(channel);
}

static void on_heartbeat(struct ev_loop *loop, ev_timer *heartbeat, int revents)
{
    (void)loop;
    (void)revents;
    struct channel *channel = CONTAINER_OF(heartbeat, struct channel, heartbeat);
    struct error err;
    if (channel->awaits_nonce && channel->marks_under_way == 0) {
        probe_explain_silence(&err);
        db_conn_abandon(channel->conn, &err);
    } else {
        beat(channel);
    }
}

void channel_start(struct channel *channel, enum capture_mode mode)
{
    channel->started = true;
    channel->mode = mode;
    db_send_sql(channel->conn, asset_text("server/cdc/sql/channel_settings.sql"));
    db_send_sql(channel->conn,
                mode == CAPTURE_API ? "LISTEN " CHANNEL_API : "LISTEN " CHANNEL_TRIGGERS);
    db_flush(channel->conn, on_mark_sent, channel);
    channel->marks_under_way++;
    if (mode != CAPTURE_API)
        channel->spill =
            spill_new(channel->loop, channel->conn, &channel->events->heard, channel->context);
    beat(channel);
    ev_timer_again(channel->loop, &channel->heartbeat);
}

static void on_wal_flushed(void *context, const struct error *err)
{
    struct channel *channel = context;
    channel->flushing_wal = false;
    if (succeeded(channel, err) && channel->flush_wal_again)
        channel_flush_wal(channel);
}

void channel_flush_wal(struct channel *channel)
{
    channel->flush_wal_again = channel->flushing_wal;
    if (channel->flushing_wal)
        return;
    channel->flushing_wal = true;
    struct db_statement message = {.sql = "select set_config('synchronous_commit', 'local', true),"
                                          " pg_logical_emit_message(true, 'rowcast', ''::text)",
                                   .prepare = true};
    db_send(channel->conn, &message, NULL, NULL);
    db_flush(channel->conn, on_wal_flushed, channel);
}

struct db_conn *channel_conn(const struct channel *channel)
{
    return channel->conn;
}

void channel_take_snapshot(struct channel *channel)
{
    if (channel->spill)
        spill_poll(channel->spill);
}

void channel_leave(struct channel *channel)
{
    if (channel->spill)
        spill_leave(channel->spill);
}

static void hear_mark(struct channel *channel, const char *payload)
{
    if (channel->awaits_nonce && strcmp(payload, channel->nonce.text) == 0) {
        channel->awaits_nonce = false;
        if (channel->started)
            finish_mark(channel);
        else
            channel->events->probed(channel->context);
    } else if (channel->spill && strcmp(payload, SPILL_LEASE_NEWS) == 0) {
        spill_note_lease(channel->spill);
    }
}

static void on_notified(void *context, const PGnotify *notification)
{
    struct channel *channel = context;
    struct announcement announcement;
    if (strcmp(notification->relname, CHANNEL_MARKS) == 0)
        hear_mark(channel, notification->extra);
    else if (!channel->started || !announcement_parse(&announcement, notification->extra))
        return;
    else if (channel->spill)
        spill_hear(channel->spill, &announcement);
    else
        channel->events->heard.announced(channel->context, &announcement);
}

static void on_listening(void *context, const struct error *err)
{
    struct channel *channel = context;
    if (err) {
        struct error why = *err;
        probe_explain_refusal(&why);
        db_conn_abandon(channel->conn, &why);
        return;
    }
    channel->nonce = nonce_new();
    channel->awaits_nonce = true;
    channel->events->connected(channel->context, &channel->nonce);
}

static void on_ready(void *context)
{
    struct channel *channel = context;
    char lock[80];
    snprintf(lock, sizeof lock, "select pg_catalog.pg_advisory_lock_shared(" LOCK_INSTANCES ", %d)",
             channel->instance_id);
    db_send_sql(channel->conn, "LISTEN " CHANNEL_MARKS);
    db_send_sql(channel->conn, lock);
    db_flush(channel->conn, on_listening, channel);
}

static void on_lost(void *context, const struct error *err)
{
    struct channel *channel = context;
    channel->events->lost(channel->context, err);
}

struct channel *channel_open(struct ev_loop *loop, const char *url, int instance_id,
                             const struct channel_events *events, void *context)
{
    static const struct db_conn_events conn_events = {
        .ready = on_ready, .lost = on_lost, .notified = on_notified};
    struct channel *channel = mem_alloc(sizeof *channel);
    *channel = (struct channel){
        .loop = loop, .events = events, .context = context, .instance_id = instance_id};
    ev_timer_init(&channel->heartbeat, on_heartbeat, 0, HEARTBEAT_S);
    channel->conn = db_conn_open(loop, url, "rowcast listener", &conn_events, channel);
    db_conn_set_patience(channel->conn, PATIENCE_MS);
    return channel;
}

void channel_close(struct channel *channel)
{
    ev_timer_stop(channel->loop, &channel->heartbeat);
    db_conn_close(channel->conn);
    if (channel->spill)
        spill_free(channel->spill);
    free(channel);
}
