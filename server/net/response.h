/*
 * An HTTP response as bytes, handed out in pieces of bounded size. Its body is in memory, or
 * is read from a file one piece at a time.
 *
 * A large body is gzipped piece by piece as the client takes it, and so goes out in chunks. Each
 * piece is compressed on its own, which lets one compressor serve all responses. That compressor
 * has a budget for each turn of the loop. Past it, pieces are stored in the gzip stream as they
 * are, so a busy server sends more bytes but makes nobody wait.
 */
#pragma once

#include "net/request.h"

#include <stdio.h>
#include <zlib.h>

/* A zeroed one is ready. */
struct compressor {
    z_stream zlib;
    struct buf chunk; /* the latest piece */
    struct buf read;  /* the latest part of a file */
    unsigned turn, pieces_in_turn;
};

void compressor_fini(struct compressor *compressor);

/* A zeroed one has nothing to send. */
struct response {
    struct buf bytes;            /* the head, then the body before compression */
    FILE *file;                  /* has the body instead, unless it is NULL */
    size_t head_len, len, taken; /* the last two count head and body */
    bool gzipped;
    uint32_t crc; /* of the body so far */
};

struct response_parts {
    int status;
    const char *headers;      /* whole lines */
    const char *content_type; /* may be NULL */
    const char *body;
    FILE *file; /* instead of `body`; the response closes it */
    size_t body_len;
    bool closes; /* no other response follows on the connection */
};

/* Copies the parts. It adds Date and the headers that describe the body. */
void response_init(struct response *response, const struct http_request *request,
                   const struct response_parts *parts);
void response_fini(struct response *response);

static inline bool response_has_more(const struct response *response)
{
    return response->taken < response->len;
}

/*
 * The next piece, valid until the next call for any response; NULL if the file has become shorter
 * or cannot be read. `turn` counts the loop's turns.
 */
const char *response_take(struct response *response, struct compressor *compressor, unsigned turn,
                          size_t *len);
