/* Replays a feed's events into another database, or undoes them. `input` is a file or a pipe. */
#pragma once

#include "feed/position.h"

/* One transaction at a time. What the target has had before is passed over. */
MUST_CHECK bool apply_replay(const char *url, int input, struct error *err);

/* Unset parts select everything. */
struct revert_range {
    const char *transaction_id;
    struct position after, through;
};

/* Newest first, all in one transaction. */
MUST_CHECK bool apply_revert(const char *url, int input, const struct revert_range *range,
                             struct error *err);
