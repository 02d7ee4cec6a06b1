/*
 * The messages that wait for one websocket's client. It does no I/O. A zeroed queue is empty, and
 * an empty one holds no memory.
 *
 * A write costs far more than a message, so messages are framed here, into one batch that leaves in
 * one write. A batch holds at most `room` bytes of messages. The rest wait unframed, sharing their
 * large parts with other sockets, and a message longer than `room` leaves in fragments. No turn of
 * the loop thus copies much for one client.
 */
#pragma once

#include "base/buf.h"

#include <stdbool.h>

/* Bytes that many sockets send. Whoever is given this owns one reference to `owner`. */
struct shared_bytes {
    const char *data;
    size_t len;
    void (*release)(void *owner); /* may be NULL */
    void *owner;
};

static inline void shared_bytes_release(const struct shared_bytes *shared)
{
    if (shared->release)
        shared->release(shared->owner);
}

/* A message is `own`, with `shared` put in at byte `shared_at`. */
struct outgoing_message {
    struct buf own;
    struct shared_bytes shared;
    size_t shared_at;
    bool binary;
    struct outgoing_message *prev, *next;
};

struct send_queue {
    struct buf batch; /* WEBSOCKET_HEADROOM, then whole frames */
    struct outgoing_message *waiting;
    size_t waiting_bytes;
    size_t framed; /* of the first that waits; unless 0, no other message may precede its rest */
};

/* Copies `message->own`, and takes the reference in `message->shared`. */
void send_queue_add(struct send_queue *queue, const struct outgoing_message *message, size_t room);

/* Adds a ping to the batch, ahead of the messages that wait. */
void send_queue_add_ping(struct send_queue *queue);

/* Fills the batch, and returns its frames. Call send_queue_end_batch() when they are written. */
unsigned char *send_queue_batch(struct send_queue *queue, size_t room, size_t *len);
void send_queue_end_batch(struct send_queue *queue);

size_t send_queue_bytes(const struct send_queue *queue);
void send_queue_clear(struct send_queue *queue);
