#include "base/turn_timer.h"

#include "base/clock.h"
#include "base/metrics.h"

#include <sys/param.h>

/* The metric covers between one and two of these, so a scrape each minute misses no turn. */
enum { PERIOD_US = 60000000 };

static void on_waking(struct ev_loop *loop)
{
    struct turn_timer *timer = ev_userdata(loop);
    timer->turn_started_us = clock_us();
}

static void on_sleeping(struct ev_loop *loop)
{
    struct turn_timer *timer = ev_userdata(loop);
    int64_t now_us = clock_us();
    if (now_us - timer->period_started_us > PERIOD_US) {
        timer->period_started_us = now_us;
        timer->longest_before_us = timer->longest_us;
        timer->longest_us = 0;
    }

    timer->longest_us = MAX(timer->longest_us, now_us - timer->turn_started_us);
    metric_set(METRIC_LONGEST_TURN_US, MAX(timer->longest_us, timer->longest_before_us));
}

/* libev calls these two around its wait for events. */
void turn_timer_start(struct turn_timer *timer, struct ev_loop *loop)
{
    *timer = (struct turn_timer){.turn_started_us = clock_us(), .period_started_us = clock_us()};
    ev_set_userdata(loop, timer);
    ev_set_loop_release_cb(loop, on_sleeping, on_waking);
}
