/*
 * Walks JSON text without decoding it, so that numbers keep every digit and nothing is copied.
 * It does not validate: malformed text gives meaningless spans, but never one outside the input.
 */
#pragma once

#include "base/buf.h"

#include <stdbool.h>
#include <string.h>

/* One value as it is written. An absent value has no length. */
struct json_span {
    const char *at;
    size_t len;
};

struct json_cursor {
    const char *at, *end;
};

/* Stands before the first element of an array or object; anything else has none. */
struct json_cursor json_span_enter(struct json_span container);

bool json_cursor_next_item(struct json_cursor *cursor, struct json_span *item);

/* `name` keeps its quotes and escapes. */
bool json_cursor_next_member(struct json_cursor *cursor, struct json_span *name,
                             struct json_span *value);

/* The first member called `name`, which must need no escapes. */
struct json_span json_span_member(struct json_span object, const char *name);

/* Whether `span` is the string `text`, which must need no escapes. */
bool json_span_is(struct json_span span, const char *text);

/* The digits that `span` starts with, as a number that saturates; 0 if there are none. */
size_t json_span_size(struct json_span span);

/* Appends a string's text. Fails on other values, a bad escape or \u0000. May pass bad UTF-8. */
MUST_CHECK bool json_span_decode(struct buf *out, struct json_span string);

static inline bool json_span_equals(struct json_span a, struct json_span b)
{
    return a.len == b.len && (!a.len || memcmp(a.at, b.at, a.len) == 0);
}

static inline struct json_span json_span_of(const char *text)
{
    return (struct json_span){text, strlen(text)};
}

static inline bool json_span_is_null(struct json_span value)
{
    return json_span_equals(value, json_span_of("null"));
}
