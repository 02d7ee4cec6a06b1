/* The costliest views, for the inspector. */
#include "base/quote.h"
#include "realtime/view.h"

#include <inttypes.h>

enum { SLOWEST_VIEWS = 10 };

static int compare_costs(const void *a, const void *b)
{
    int64_t left = (*(const struct view *const *)a)->reload_cost_us;
    int64_t right = (*(const struct view *const *)b)->reload_cost_us;
    return (left < right) - (left > right);
}

static void describe_view(const struct view *view, struct buf *json)
{
    buf_add_str(json, "{\"table\":");
    quote_json_str(json, view->program->plan->table->name);
    buf_add_str(json, ",\"role\":");
    quote_json_str(json, view->identity->role);
    buf_printf(json, ",\"subscribers\":%zu,\"rows\":%zu,\"cost_us\":%" PRId64 ",\"routed\":%s}",
               view->subscription_count, view->result.count, view->reload_cost_us,
               terms_are_routed(&view->terms, view->program->reach) ? "true" : "false");
}

void hub_describe_slowest_views(const struct hub *hub, struct buf *json)
{
    VEC(const struct view *) views = {0};
    for (const struct view *view = hub->views; view; view = view->hh.next)
        VEC_PUSH(&views, view);
    VEC_SORT(&views, compare_costs);
    buf_add_char(json, '[');
    for (size_t i = 0; i < views.count && i < SLOWEST_VIEWS; i++) {
        buf_add_str(json, i ? "," : "");
        describe_view(views.items[i], json);
    }
    buf_add_char(json, ']');
    VEC_FINI(&views);
}
