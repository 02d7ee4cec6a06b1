/* What a running feed says about itself. The feed's thread writes it, and any thread may read it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum feed_state {
    FEED_CONNECTING, /* at the start, and after a failure */
    FEED_STANDBY,    /* another process has the name */
    FEED_SNAPSHOT,
    FEED_STREAMING,
};

struct feed_status {
    _Atomic enum feed_state state;
    _Atomic uint64_t sent_bytes;
    _Atomic uint64_t retries;
    _Atomic bool retrying;            /* the destination's latest answer was a failure */
    _Atomic int64_t waiting_since_us; /* for the sink, by clock_us(); 0 if it is not waiting */
};
