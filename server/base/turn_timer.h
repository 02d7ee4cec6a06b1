/*
 * Times the turns of an event loop. While one lasts, no other client is served, so the longest is
 * exported as a metric.
 */
#pragma once

#include <ev.h>
#include <stdint.h>

struct turn_timer {
    int64_t turn_started_us, period_started_us;
    int64_t longest_us, longest_before_us; /* in this period, and in the one before */
};

/* It takes the loop's user data, and must last as long as the loop runs. */
void turn_timer_start(struct turn_timer *timer, struct ev_loop *loop);
