/* A token bucket for one sender's broadcasts and presence updates. A zeroed one is full. */
#pragma once

#include "base/settings.h"

struct rate {
    double debt, updated_at;
};

/* Counts a message of `bytes`, or fails with ERR_RATE_LIMITED. `now` is in seconds. */
MUST_CHECK bool rate_take(struct rate *rate, const struct settings *settings, size_t bytes,
                          double now, struct error *err);
