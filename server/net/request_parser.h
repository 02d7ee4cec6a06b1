/*
 * Turns the bytes of one request into a struct http_request. It does no I/O, and the result does
 * not depend on how the bytes are split between calls.
 *
 * llhttp reads the syntax and finds where the request ends. This module adds the limits, decodes
 * the URL, and refuses what RFC 9112 tells a server to. Wherever a proxy in front of us might see
 * the request end elsewhere than we do, the request is refused, so that none can hide in another.
 */
#pragma once

#include "net/request.h"

#include <llhttp.h>

enum parse_step {
    PARSE_MORE,    /* every byte was taken, and the request needs more */
    PARSE_HEAD,    /* all but the body is known; call again, even with no bytes */
    PARSE_DONE,    /* the bytes that were not taken belong to the next request */
    PARSE_REFUSED, /* the request has what could be read of it, and nothing more can be parsed */
};

struct request_parser {
    struct http_request request;
    int refusal; /* the status, after PARSE_REFUSED */

    /* Private. */
    llhttp_t llhttp;
    enum { IN_REQUEST_LINE, IN_HEADERS, IN_BODY, AT_END } position;
    struct buf target, fields, body;
    size_t field_start, field_count, head_bytes, max_body_bytes;
    uint64_t data_left; /* of the body, or of its current chunk */
    char last_byte;
    bool target_too_long, fields_too_long;
    struct http_headers *headers;
    const char **arguments;
};

void request_parser_init(struct request_parser *parser, size_t max_body_bytes);
void request_parser_fini(struct request_parser *parser);

/* Moves `*data` past what it takes, towards `end`. It fills `err` if it refuses. */
MUST_CHECK enum parse_step request_parser_feed(struct request_parser *parser, const char **data,
                                               const char *end, struct error *err);

/* Whether another request may follow this one on its connection. */
bool request_parser_keeps_alive(const struct request_parser *parser);

/* The memory that the request takes so far. */
size_t request_parser_bytes(const struct request_parser *parser);
