/* A message to a room, and the name of a room. Both only borrow their texts. */
#pragma once

#include "base/json_span.h"

enum { MAX_TOPIC_BYTES = 1024, MAX_EVENT_BYTES = 1024 };

/* The public and the private room of one topic share nothing. */
struct room_name {
    const char *topic;
    bool is_private;
};

enum body_kind {
    BODY_JSON,
    BODY_BYTES,
    /* A JSON object that holds the event and the payload, as a Supabase client wrote it. */
    BODY_ENVELOPE,
    BODY_KIND_COUNT
};

/* Whoever makes one has checked that its texts are UTF-8, and that its JSON is valid. */
struct broadcast {
    const char *event;
    enum body_kind kind;
    struct json_span body;
    const char *sub; /* from the sender's verified token; NULL for SQL, or a token without one */
    const char *id;  /* of its stored row, or what an HTTP sender gave; may be NULL */
    bool is_replayed;
};
