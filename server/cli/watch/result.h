/* The result that `watch` assembles from a server's messages, with rows kept as text. */
#pragma once

#include "base/buf.h"
#include "base/json_span.h"
#include "base/vec.h"

struct watched_row {
    char *key, *json;
    bool fresh; /* the latest patch put it */
};

struct watched_result {
    VEC(struct watched_row) rows;
};

/* Applies a `rows` or `patch` message. False if it does not fit the result. */
MUST_CHECK bool watched_result_apply(struct watched_result *result, struct json_span message);
void watched_result_fini(struct watched_result *result);

/* Appends a JSON array of the rows. */
void watched_result_write_json(const struct watched_result *result, struct buf *out);

/* Appends a table for a terminal, in `columns` by `lines` at most. Needs a UTF-8 locale. */
void watched_result_draw(const struct watched_result *result, size_t columns, size_t lines,
                         struct buf *out);

/* Appends `text` with its control characters made harmless, cut to `width`. Returns its width. */
size_t terminal_add_text(struct buf *out, const char *text, size_t width);
