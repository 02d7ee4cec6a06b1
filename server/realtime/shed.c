#include "realtime/shed.h"

#include "base/clock.h"
#include "realtime/view.h"

enum { SEARCH_INTERVAL_US = 50000 };

struct holder {
    struct session *session;
    size_t bytes;
};

/* What many hold together counts in parts. */
static size_t bytes_held_by(const struct session *session)
{
    size_t bytes = 0;
    for (const struct subscription *s = session->subscriptions; s; s = s->hh.next) {
        const struct view *view = s->view;
        bytes += subscription_size(s->id, s->query);
        if (view)
            bytes += (view->held_bytes + view->program->held_bytes / (size_t)view->program->refs) /
                     view->subscription_count;
    }
    return bytes;
}

static int heaviest_first(const void *a, const void *b)
{
    size_t first = ((const struct holder *)a)->bytes;
    size_t second = ((const struct holder *)b)->bytes;
    return (first < second) - (first > second);
}

static void end_subscriptions(const struct holder *holder)
{
    struct error err;
    error_fill(&err, ERR_SERVER_FULL,
               "subscribe to less, add an instance, or raise ROWCAST_MAX_TOTAL_RESULT_BYTES",
               "the server has no more memory for subscriptions, and this socket's held %zu bytes",
               holder->bytes);
    while (holder->session->subscriptions)
        subscription_fail(holder->session->subscriptions, &err);
    delivery_try(holder->session);
}

/*
 * Frees an eighth more than it must, so that the search is rare. It goes by what the sessions hold,
 * because the total also has what ended views keep until their reads return.
 */
void shed_if_full(struct hub *hub)
{
    size_t limit = (size_t)hub->settings->max_total_result_bytes;
    if (hub->held_bytes > limit)
        views_sweep(hub, SIZE_MAX);
    if (hub->held_bytes <= limit || clock_us() - hub->shed_us < SEARCH_INTERVAL_US)
        return;
    hub->shed_us = clock_us();

    VEC(struct holder) holders = {0};
    size_t total = 0;
    for (struct session *session = hub->sessions; session; session = session->next) {
        struct holder holder = {session, bytes_held_by(session)};
        VEC_PUSH(&holders, holder);
        total += holder.bytes;
    }
    VEC_SORT(&holders, heaviest_first);
    VEC_EACH (holder, &holders) {
        if (total <= limit - limit / 8)
            break;
        end_subscriptions(holder);
        total -= holder->bytes;
    }
    VEC_FINI(&holders);
}
