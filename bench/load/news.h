/*
 * What a server's message means for a client's result, in any of the protocols. Rows are kept as
 * hashes, with their *stamp*: the number of the write that they show, or 0.
 */
#pragma once

#include "base/buf.h"
#include "base/json_span.h"
#include "base/vec.h"

enum protocol { PROTOCOL_LIVE, PROTOCOL_SUPABASE, PROTOCOL_GRAPHQL };

struct entry {
    uint64_t key, row;
    uint32_t stamp;
    uint32_t index; /* in a patch */
};

enum news_kind { NEWS_NONE, NEWS_JOINED, NEWS_ROWS, NEWS_PATCH, NEWS_EVENT };

struct news {
    struct buf text;
    enum news_kind kind;
    VEC(uint64_t) dropped; /* keys */
    VEC(struct entry) entries;
};

/* Fan-out repeats one message many times, so recent ones are parsed only once. */
struct news_reader {
    enum protocol protocol;
    struct news recent[4];
    size_t next;
};

/* Valid until the next call. An error from the server ends the program. */
const struct news *news_read(struct news_reader *reader, struct json_span message);
