/*
 * Turns a draft (result.h) into the updates that take subscribers there: the whole result for those
 * who have nothing yet, and a patch for the others. Each is encoded once, and every socket sends
 * the same bytes. docs/protocol.md has the format.
 *
 * Drafting and encoding change nothing but the diff, so a large one can be made on another thread.
 */
#pragma once

#include "base/buf.h"
#include "base/settings.h"
#include "realtime/diff/result.h"

struct update {
    int refs;
    bool replaces; /* the whole result, or a patch */
    /* JSON members with no braces: "rows":[…], or "remove":[…] and "put":[…]. */
    struct buf members;
};

struct update *update_ref(struct update *update);
void update_unref(struct update *update); /* accepts NULL */

/* The step from a view's result to its next. */
struct diff {
    uint64_t round; /* whose snapshot the draft shows */
    bool wants_rows, wants_patch;
    struct draft draft;
    struct update *rows, *patch; /* NULL where there is nothing to send */
};

/* Fails if the draft is over a limit. */
MUST_CHECK bool diff_encode(struct diff *diff, const struct result *result,
                            const struct settings *settings, struct error *err);

void diff_fini(struct diff *diff);
