/* A client's message on /live/v1. Parsing does no I/O. */
#pragma once

#include "api/message.h"

enum { MAX_ID_BYTES = 4096 };

enum live_type {
    LIVE_UNKNOWN,
    LIVE_AUTH,
    LIVE_SUBSCRIBE,
    LIVE_UNSUBSCRIBE,
    LIVE_SYNC,
    LIVE_PING,
    LIVE_JOIN,
    LIVE_BROADCAST,
    LIVE_TRACK
};

struct live_request {
    enum live_type type;
    const char *id, *query;
    const char *token;    /* NULL asks for no identity */
    json_t *json;         /* holds the texts */
    struct json_span raw; /* as it was sent */
};

/* Even if it fails, `type` and `id` are set as far as they were understood. */
MUST_CHECK bool live_request_parse(struct live_request *request, const char *text, size_t len,
                                   long max_nesting, struct error *err);
void live_request_fini(struct live_request *request);
