#include "channels/rate.h"

#include <math.h>

enum { BURST_SECONDS = 4, BYTES_PER_EXTRA_MESSAGE = 16 * 1024 };

bool rate_take(struct rate *rate, const struct settings *settings, size_t bytes, double now,
               struct error *err)
{
    double per_second = (double)settings->max_broadcast_rate;
    rate->debt = fmax(rate->debt - fmax(now - rate->updated_at, 0) * per_second, 0);
    rate->updated_at = now;
    if (rate->debt + 1 > per_second * BURST_SECONDS)
        return error_set(err, ERR_RATE_LIMITED, "send less, or raise ROWCAST_MAX_BROADCAST_RATE",
                         "a sender may send %ld messages a second", settings->max_broadcast_rate);

    size_t messages = 1 + bytes / BYTES_PER_EXTRA_MESSAGE;
    rate->debt += (double)messages;
    return true;
}
