#include "realtime/lock_watch.h"

#include "base/asset.h"
#include "db/values.h"

/* Far below deadlock_timeout, after which PostgreSQL may fail the migration instead. */
static const double INTERVAL_S = 0.025;

static void on_answer(struct question *question, bool cancelled)
{
    struct lock_watch *watch = CONTAINER_OF(question, struct lock_watch, question);
    watch->has_cancelled |= cancelled;
    if (watch->on_stopped)
        watch->on_stopped(watch);
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, int revents)
{
    (void)loop;
    (void)revents;
    struct lock_watch *watch = CONTAINER_OF(timer, struct lock_watch, timer);
    struct number_text pid = number_text(watch->target.pid);
    struct number_text began_us = number_text(watch->target.began_us);
    struct db_statement cancel = {.sql = asset_text("server/realtime/lock_watch.sql"),
                                  .params = (const char *[]){pid.text, began_us.text},
                                  .param_count = 2,
                                  .prepare = true};
    if (!watch->question.is_open)
        lookout_ask(watch->lookout, &cancel, &watch->question);
}

void lock_watch_start(struct lock_watch *watch, struct lookout *lookout)
{
    *watch =
        (struct lock_watch){watch->target, .lookout = lookout, .question.on_answer = on_answer};
    ev_timer_init(&watch->timer, on_timer, INTERVAL_S, INTERVAL_S);
    ev_timer_start(lookout->loop, &watch->timer);
}

void lock_watch_stop(struct lock_watch *watch, void (*on_stopped)(struct lock_watch *watch))
{
    if (watch->lookout)
        ev_timer_stop(watch->lookout->loop, &watch->timer);
    watch->on_stopped = on_stopped;
    if (!watch->question.is_open)
        on_stopped(watch);
}
