/*
 * What a subscriber is sent about its result, encoded once for all who get the same bytes.
 * docs/protocol.md has the format.
 */
#pragma once

#include "base/buf.h"

#include <stdbool.h>

enum update_kind {
    UPDATE_PATCH,   /* the only kind that follows earlier updates */
    UPDATE_ROWS,    /* the whole result */
    UPDATE_RESUMED, /* the way from what the client said it holds */
    UPDATE_DIFFERS, /* the client must say more of what it holds */
};

struct update {
    int refs;
    enum update_kind kind;
    bool is_compressed;
    /*
     * JSON members with no braces, such as "rows":[…]. If it is compressed, they and the message's
     * closing brace, in zlib's format.
     */
    struct buf members;
};

struct update *update_new(enum update_kind kind);
struct update *update_ref(struct update *update);
void update_unref(struct update *update); /* accepts NULL */

/*
 * A reference to the compressed form, or to `plain` itself if that is too small to gain. `quickly`
 * is for the event loop: it compresses less, and leaves alone what would take milliseconds.
 */
struct update *update_compress(struct update *plain, bool quickly);
