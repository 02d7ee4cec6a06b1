/*
 * A view's next result, with the updates that take its subscribers there. Drafting and encoding
 * change nothing else, so a large edition can be made on another thread.
 */
#pragma once

#include "base/settings.h"
#include "realtime/result.h"
#include "realtime/update.h"

struct edition {
    uint64_t round;
    bool wants_rows, wants_patch; /* for subscribers that have nothing yet, and for the others */
    struct draft draft;
    struct update *rows, *patch; /* NULL where there is nothing to send */
};

/* Fails if the draft is over a limit. */
MUST_CHECK bool edition_encode(struct edition *edition, const struct result *result,
                               const struct settings *settings, struct error *err);

void edition_fini(struct edition *edition);
