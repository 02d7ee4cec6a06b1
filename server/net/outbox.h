/*
 * The bytes that are ready to be written to one client. A zeroed outbox is empty, and an empty one
 * holds no memory.
 *
 * Websocket frames are built here because libwebsockets frames one message per write, and a write
 * costs far more than a message.
 */
#pragma once

#include "base/buf.h"

#include <stdbool.h>

enum frame_opcode { FRAME_CONTINUATION = 0, FRAME_TEXT = 1, FRAME_PING = 9 };

struct outbox {
    struct buf bytes;
    size_t start; /* what lies before it is scratch space, which lws_write() asks for */
};

static inline size_t outbox_len(const struct outbox *outbox)
{
    return outbox->bytes.len - outbox->start;
}

static inline unsigned char *outbox_front(const struct outbox *outbox)
{
    return (unsigned char *)outbox->bytes.data + outbox->start;
}

void outbox_add(struct outbox *outbox, const void *data, size_t len);

/* The caller adds the payload's `len` bytes. */
void outbox_begin_frame(struct outbox *outbox, enum frame_opcode opcode, bool is_final, size_t len);

void outbox_consume(struct outbox *outbox, size_t len);
void outbox_clear(struct outbox *outbox);
