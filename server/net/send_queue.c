#include "net/send_queue.h"

#include "net/websocket.h"

#include <assert.h>
#include <sys/param.h>
#include <utlist.h>

/* RFC 6455, section 5.2. */
enum opcode { CONTINUATION = 0, TEXT = 1, BINARY = 2, PING = 9 };
enum { FINAL_FRAGMENT = 0x80, LEN_IN_2_BYTES = 126, LEN_IN_8_BYTES = 127, MAX_HEADER_BYTES = 10 };

static size_t batch_len(const struct send_queue *queue)
{
    return queue->batch.data ? queue->batch.len - WEBSOCKET_HEADROOM : 0;
}

static size_t message_len(const struct outgoing_message *message)
{
    return message->own.len + message->shared.len;
}

/* The caller adds the payload's `len` bytes. */
static void begin_frame(struct buf *batch, enum opcode opcode, bool is_final, size_t len)
{
    unsigned char header[MAX_HEADER_BYTES] = {(is_final ? FINAL_FRAGMENT : 0) | opcode,
                                              (unsigned char)len};
    size_t header_len = 2;
    if (len >= LEN_IN_2_BYTES) {
        header[1] = len <= UINT16_MAX ? LEN_IN_2_BYTES : LEN_IN_8_BYTES;
        header_len += len <= UINT16_MAX ? 2 : 8;
    }
    for (uint64_t i = header_len, rest = len; i > 2; i--, rest >>= 8)
        header[i - 1] = (unsigned char)rest;

    if (!batch->data) {
        buf_reserve(batch, WEBSOCKET_HEADROOM + header_len + len);
        batch->len = WEBSOCKET_HEADROOM;
    }
    buf_add(batch, header, header_len);
}

/* Frames the message's bytes from `start` to `end`. */
static void frame(struct buf *batch, const struct outgoing_message *message, size_t start,
                  size_t end)
{
    const struct {
        const char *data;
        size_t len;
    } parts[] = {
        {message->own.data, message->shared_at},
        {message->shared.data, message->shared.len},
        {buf_str(&message->own) + message->shared_at, message->own.len - message->shared_at},
    };
    enum opcode kind = message->binary ? BINARY : TEXT;
    begin_frame(batch, start ? CONTINUATION : kind, end == message_len(message), end - start);

    for (size_t i = 0, at = 0; i < COUNT_OF(parts); at += parts[i++].len) {
        size_t from = MAX(start, at);
        size_t to = MIN(end, at + parts[i].len);
        if (from < to)
            buf_add(batch, parts[i].data + (from - at), to - from);
    }
}

void send_queue_add(struct send_queue *queue, const struct outgoing_message *message, size_t room)
{
    assert(message->shared_at <= message->own.len);
    if (!queue->waiting && batch_len(queue) + message_len(message) <= room) {
        frame(&queue->batch, message, 0, message_len(message));
        shared_bytes_release(&message->shared);
        return;
    }

    struct outgoing_message *copy = mem_alloc(sizeof *copy);
    *copy = *message;
    copy->own = (struct buf){0};
    buf_add(&copy->own, message->own.data, message->own.len);
    DL_APPEND(queue->waiting, copy);
    queue->waiting_bytes += sizeof *copy + message_len(copy);
}

/* A pong repeats the payload, and libwebsockets does not report an empty one. */
void send_queue_add_ping(struct send_queue *queue)
{
    begin_frame(&queue->batch, PING, true, 1);
    buf_add_char(&queue->batch, '?');
}

static void drop_first(struct send_queue *queue)
{
    struct outgoing_message *message = queue->waiting;
    DL_DELETE(queue->waiting, message);
    queue->waiting_bytes -= sizeof *message + message_len(message);
    queue->framed = 0;
    buf_fini(&message->own);
    shared_bytes_release(&message->shared);
    free(message);
}

unsigned char *send_queue_batch(struct send_queue *queue, size_t room, size_t *len)
{
    while (queue->waiting) {
        size_t start = queue->framed;
        size_t end = MIN(message_len(queue->waiting), start + room);
        if (batch_len(queue) + (end - start) > room)
            break;
        frame(&queue->batch, queue->waiting, start, end);
        queue->framed = end;
        if (end == message_len(queue->waiting))
            drop_first(queue);
    }

    *len = batch_len(queue);
    return *len ? (unsigned char *)queue->batch.data + WEBSOCKET_HEADROOM : NULL;
}

void send_queue_end_batch(struct send_queue *queue)
{
    buf_fini(&queue->batch);
}

size_t send_queue_bytes(const struct send_queue *queue)
{
    return batch_len(queue) + queue->waiting_bytes;
}

void send_queue_clear(struct send_queue *queue)
{
    send_queue_end_batch(queue);
    while (queue->waiting)
        drop_first(queue);
    assert(queue->waiting_bytes == 0);
}
