/*
 * Writes JSON into a buffer, with its commas, colons and quotes.
 *
 * The writer has no state: a value gets a comma unless it follows an opening bracket, a colon, a
 * line feed or nothing. So one message may be written by several functions, or start in a buffer
 * of its own and be spliced in later. Each call takes the member's `name`, or NULL for an item of
 * an array or a value that stands alone.
 *
 * Rows and numbers that come from PostgreSQL go in with json_put_raw(), which keeps every digit.
 */
#pragma once

#include "base/buf.h"

#include <stdbool.h>

/* Writes what comes before a value. The caller appends the value itself. */
void json_put_name(struct buf *out, const char *name);

/* The same for a name that is a JSON string already. */
void json_put_quoted_name(struct buf *out, const char *quoted, size_t len);

void json_begin_object(struct buf *out, const char *name);
void json_begin_array(struct buf *out, const char *name);

static inline void json_end_object(struct buf *out)
{
    buf_add_char(out, '}');
}

static inline void json_end_array(struct buf *out)
{
    buf_add_char(out, ']');
}

/* `text` is UTF-8. NULL gives null. */
void json_put_text(struct buf *out, const char *name, const char *text);
void json_put_text_len(struct buf *out, const char *name, const char *text, size_t len);

void json_put_int(struct buf *out, const char *name, int64_t number);
void json_put_uint(struct buf *out, const char *name, uint64_t number);
void json_put_bool(struct buf *out, const char *name, bool value);

/* `json` is one valid value, with no white space after it. NULL gives null. */
void json_put_raw(struct buf *out, const char *name, const char *json);
void json_put_raw_len(struct buf *out, const char *name, const char *json, size_t len);
