#include "feed/source/wal/stream.h"

#include "feed/link.h"

#include <poll.h>

enum {
    IDLE_WAIT_MS = 100,
    ASK_AFTER_MS = 20 * IDLE_WAIT_MS,
    GATHER_MS = 1, /* waking for each message would cost the sender more than the message */
};

void slot_stream_init(struct slot_stream *stream, PGconn *conn, PGconn *session)
{
    *stream = (struct slot_stream){.conn = conn, .tie = link_guard_tie(conn, session)};
}

/* With `confirmed` at 0 it only shows that the feed is alive. */
static bool send_status(struct slot_stream *stream, uint64_t confirmed, bool wants_reply,
                        struct error *err)
{
    return replication_put_status(stream->conn, stream->received, confirmed, wants_reply, err) &&
           (PQflush(stream->conn) == 0 || db_error(err, stream->conn, NULL));
}

bool slot_stream_confirm(struct slot_stream *stream, uint64_t stored, struct error *err)
{
    return send_status(stream, stored, false, err);
}

static bool ended(PGconn *conn, int outcome, struct error *err)
{
    PGresult *result = outcome == -1 ? PQgetResult(conn) : NULL;
    db_error(err, conn, result);
    PQclear(result);
    if (!*err->message)
        return error_set(err, ERR_UNAVAILABLE, NULL, "PostgreSQL ended the replication stream");
    return false;
}

static int take_data(struct slot_stream *stream)
{
    PQfreemem(stream->data);
    stream->data = NULL;
    return PQgetCopyData(stream->conn, &stream->data, true);
}

bool slot_stream_next(struct slot_stream *stream, struct replication_frame *frame, bool *got,
                      struct error *err)
{
    int len = take_data(stream);
    if (len == 0)
        len = PQconsumeInput(stream->conn) ? take_data(stream) : -2;
    *got = len > 0;
    if (len <= 0)
        return len == 0 || ended(stream->conn, len, err);
    if (!replication_frame_parse(frame, stream->data, (size_t)len))
        return error_set(err, ERR_FAILED, NULL, "a replication message cannot be decoded");
    if (frame->lsn > stream->received)
        stream->received = frame->lsn;
    return !frame->wants_reply || send_status(stream, 0, false, err);
}

/* A stream that is quiet is asked for a reply, and must then give one. */
bool slot_stream_wait(struct slot_stream *stream, struct error *err)
{
    poll(NULL, 0, GATHER_MS);
    stream->quiet_ms = link_poll(stream->conn, IDLE_WAIT_MS) ? 0 : stream->quiet_ms + IDLE_WAIT_MS;
    if (stream->quiet_ms == ASK_AFTER_MS)
        return send_status(stream, 0, true, err);
    if (stream->quiet_ms == ASK_AFTER_MS + LINK_PATIENCE_MS) {
        link_cut_if_dead(stream->conn);
        stream->quiet_ms = 0;
    }
    return true;
}

static void end_copy(struct slot_stream *stream)
{
    if (PQputCopyEnd(stream->conn, NULL) != 1)
        return;
    for (int len; (len = take_data(stream)) >= 0;)
        if (len == 0 &&
            (!link_poll(stream->conn, IDLE_WAIT_MS * 5) || !PQconsumeInput(stream->conn)))
            return;
}

void slot_stream_close(struct slot_stream *stream, bool gently)
{
    if (!stream->conn)
        return;
    if (gently)
        end_copy(stream);

    link_guard_stop(stream->tie);
    PQfreemem(stream->data);
    PQfinish(stream->conn);
}
