#include "feed/source/wal/stream.h"

#include <poll.h>

enum {
    ASK_AFTER_MS = 2000,
    GOODBYE_MS = 500,
    GATHER_MS = 1, /* waking for each message would cost the sender more than the message */
};

void slot_stream_init(struct slot_stream *stream, PGconn *conn, PGconn *session)
{
    *stream = (struct slot_stream){.link.conn = conn, .tie = link_tie(conn, session)};
}

bool slot_stream_next(struct slot_stream *stream, struct replication_frame *frame, bool *got,
                      struct error *err)
{
    if (!replication_next(&stream->link, frame, got, err))
        return false;
    if (*got)
        return true;

    PGconn *conn = stream->link.conn;
    if (!PQconsumeInput(conn))
        return db_error(err, conn, NULL);
    if (!replication_next(&stream->link, frame, got, err))
        return false;
    if (*got)
        link_wait_fini(&stream->wait);
    return true;
}

/* A stream that is quiet is asked for a reply, and must then give one. */
bool slot_stream_wait(struct slot_stream *stream, struct error *err)
{
    poll(NULL, 0, GATHER_MS);
    return link_wait(&stream->wait, stream->link.conn) || stream->wait.silent_ms != ASK_AFTER_MS ||
           replication_send_status(&stream->link, 0, true, err);
}

static void end_copy(struct slot_stream *stream)
{
    if (PQputCopyEnd(stream->link.conn, NULL) != 1)
        return;

    struct replication_frame frame;
    struct error ended;
    link_wait_fini(&stream->wait);
    for (bool got;
         stream->wait.silent_ms < GOODBYE_MS && slot_stream_next(stream, &frame, &got, &ended);)
        if (!got)
            link_wait(&stream->wait, stream->link.conn);
}

void slot_stream_close(struct slot_stream *stream, bool gently)
{
    if (!stream->link.conn)
        return;
    if (gently)
        end_copy(stream);

    link_wait_fini(&stream->wait);
    link_untie(stream->tie);
    replication_fini(&stream->link);
}
