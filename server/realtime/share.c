#include "realtime/share.h"

#include "base/clock.h"

#include <sys/param.h>

enum {
    SHARES = 5,        /* a session gets one of them */
    BURST_US = 100000, /* of cost, before it has to rest */
    MAX_REST_US = 1000000,
    DEMAND_US = 250000, /* how long after a read its session counts as having work */
};

/* A view of many sessions is nobody's fault, and they must not wait for one of them. */
static struct session *payer_of(const struct view *view)
{
    return view->subscriptions->next ? NULL : view->subscriptions->session;
}

void share_charge(const struct view *view, int64_t cost_us)
{
    struct session *payer = payer_of(view);
    int64_t now_us = clock_us();
    if (payer) {
        int64_t paid_up_us = MAX(payer->rests_until_us, now_us - (int64_t)BURST_US * SHARES);
        payer->rests_until_us = MIN(paid_up_us + cost_us * SHARES, now_us + MAX_REST_US);
    }
    if (!payer || payer->rests_until_us < now_us) {
        view->hub->demand_us = now_us;
        view->hub->demander = payer;
    }
}

bool share_is_spent(const struct view *view)
{
    const struct session *payer = payer_of(view);
    int64_t now_us = clock_us();
    return payer && payer->rests_until_us > now_us && view->hub->demander != payer &&
           now_us - view->hub->demand_us < DEMAND_US;
}
