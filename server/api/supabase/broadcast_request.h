/* The messages in a request to Supabase's HTTP endpoints for broadcast. No I/O. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "channels/broadcast.h"
#include "net/request.h"

enum { MAX_BATCH_MESSAGES = 1000 };

struct addressed_broadcast {
    struct room_name room;
    struct broadcast broadcast;
};

struct broadcast_request {
    bool is_batch;
    struct addressed_broadcast *messages;
    size_t count;
    struct arena arena; /* bodies may point into the HTTP request instead */
};

/*
 * `path` is what follows /api/broadcast: "" for a batch, or "/TOPIC/events/EVENT". It fails with
 * ERR_UNSUPPORTED for a content type that is not taken. Free the arena even if it fails.
 */
MUST_CHECK bool broadcast_request_parse(struct broadcast_request *parsed,
                                        const struct http_request *request, const char *path,
                                        long max_nesting, struct error *err);
