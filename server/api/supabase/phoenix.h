/* Phoenix's channel messages, in both of the framings that Supabase clients use. No I/O. */
#pragma once

#include "api/message.h"
#include "base/arena.h"

enum phoenix_version { PHOENIX_V1, PHOENIX_V2 };

/* What a message is about, and what a reply repeats. The refs are JSON text, "null" if absent. */
struct phoenix_address {
    const char *join_ref, *ref, *topic;
};

struct phoenix_message {
    struct phoenix_address address;
    const char *event;
    const json_t *payload;        /* NULL for a binary push, which is always a broadcast */
    struct json_span raw_payload; /* as it was sent; it points into the message */
    /* Only in a binary push. Its body has not been checked. */
    struct {
        const char *event;
        struct json_span meta;
        bool is_json;
    } binary;
    json_t *json;
    struct arena arena;
};

/* Takes either framing. Call phoenix_message_fini() even if it fails. */
MUST_CHECK bool phoenix_parse(struct phoenix_message *message, const char *data, size_t len,
                              bool binary, long max_nesting, struct error *err);
void phoenix_message_fini(struct phoenix_message *message);

/* The topic without the prefix that clients give a channel's name, or else the topic itself. */
const char *phoenix_channel_name(const char *topic);

/* Put the payload, a JSON object with no name, between the two calls. */
void phoenix_begin(struct buf *out, enum phoenix_version version,
                   const struct phoenix_address *address, const char *event);
void phoenix_end(struct buf *out, enum phoenix_version version);
