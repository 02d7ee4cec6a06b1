#include "realtime/shed.h"

#include "realtime/view.h"

struct holder {
    struct session *session;
    size_t bytes;
};

/* What many hold together counts in parts. */
static size_t bytes_held_by(const struct session *session)
{
    size_t bytes = session->query_bytes;
    for (const struct subscription *s = session->subscriptions; s; s = s->hh.next) {
        const struct view *view = s->view;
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

/* Frees an eighth more than it must, so that the search is rare. */
void shed_if_full(struct hub *hub)
{
    size_t limit = (size_t)hub->settings->max_total_result_bytes;
    if (hub->held_bytes > limit)
        views_sweep(hub, SIZE_MAX);
    if (hub->held_bytes <= limit)
        return;

    VEC(struct holder) holders = {0};
    for (struct session *session = hub->sessions; session; session = session->next)
        VEC_PUSH(&holders, (struct holder){session, bytes_held_by(session)});
    VEC_SORT(&holders, heaviest_first);
    /* A view that is being read lets go of its program later, so go by the estimates. */
    size_t excess = hub->held_bytes - (limit - limit / 8);
    VEC_EACH (holder, &holders) {
        end_subscriptions(holder);
        if (holder->bytes >= excess)
            break;
        excess -= holder->bytes;
    }
    VEC_FINI(&holders);
}
