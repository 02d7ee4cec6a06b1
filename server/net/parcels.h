/*
 * The messages that wait for room in a socket's outbox. They share their updates with other
 * sockets, and a long one goes out in fragments, so that no turn of the loop copies much for one
 * client.
 */
#pragma once

#include "net/outbox.h"
#include "realtime/update.h"

/* A text message: `text`, with the members of `update`, if there is one, put in at `update_at`. */
struct parcel {
    struct buf text;
    struct update *update;
    size_t update_at;
    struct parcel *prev, *next;
};

/* A zeroed one is empty. */
struct parcels {
    struct parcel *queue;
    size_t framed; /* of the first one; unless 0, no other message may come before its rest */
    size_t bytes;
};

/* Frames `message` at once if the outbox stays within `room` bytes, or else queues a copy. */
void parcels_send(struct parcels *parcels, const struct parcel *message, struct outbox *outbox,
                  size_t room);

/* Frames as much as fits. Only a message longer than `room` is split. */
void parcels_unpack(struct parcels *parcels, struct outbox *outbox, size_t room);

void parcels_clear(struct parcels *parcels);
