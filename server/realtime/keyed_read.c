#include "realtime/keyed_read.h"

enum {
    TIMEOUT_MS = 100, /* the longest that one view can hold up a round */
    /* Generous, so that a batch of reads into large results does not make a long turn. */
    ROWS_MERGED_PER_US = 10,
};

struct keyed_read {
    struct view *view;
    uint64_t round;
    uint64_t *asked; /* the keys' hashes, sorted */
    size_t asked_count;
};

static void apply(const struct keyed_read *keyed, const PGresult *rows)
{
    struct view *view = keyed->view;
    struct diff diff = view_next_diff(view, keyed->round, false);
    enum draft_outcome outcome = draft_from_keys(&diff.draft, &view->result, view->as.query->plan,
                                                 rows, keyed->asked, keyed->asked_count);
    struct error err;
    if (outcome == DRAFT_NEEDS_ALL)
        view_outdate(view, LANE_URGENT);
    else if (outcome == DRAFT_MADE &&
             !diff_encode(&diff, &view->result, view->views->settings, &err))
        view_fail(view, &err);
    else if (outcome == DRAFT_UNCHANGED || view_publish(view, &diff, NULL))
        view_set_state(view, VIEW_CURRENT);
    diff_fini(&diff);
}

/* A failure here may be a forged key's fault, so only a full read's failure reaches subscribers. */
static void on_read(struct read *read, const struct error *err)
{
    const struct keyed_read *keyed = read->context;
    struct view *view = keyed->view;
    if (view->state == VIEW_READING_KEYS && err) {
        if (err->code == ERR_QUERY_TIMEOUT)
            scheduler_keys_done(&view->task, (int64_t)TIMEOUT_MS * 1000);
        view_outdate(view, LANE_URGENT);
    } else if (view->state == VIEW_READING_KEYS) {
        scheduler_keys_done(&view->task, read->cost_us / (int64_t)keyed->asked_count);
        view->is_provisional |= read->is_provisional;
        apply(keyed, read->rows);
    }
    view_unref(view);
}

static int compare_keys(const void *a, const void *b)
{
    return compare_hashes(&(*(const struct changed_key *const *)a)->hash,
                          &(*(const struct changed_key *const *)b)->hash);
}

/* Several rounds, or two spellings, can bring the same key. */
static void sort_and_drop_repeats(struct route_entry *route)
{
    VEC_SORT(&route->keys, compare_keys);
    size_t kept = 0;
    VEC_EACH (key, &route->keys)
        if (!kept || route->keys.items[kept - 1]->hash != (*key)->hash)
            route->keys.items[kept++] = *key;
    route->keys.count = kept;
}

static void queue_read(struct view *view, struct changeset *changeset, struct reader *reader)
{
    struct route_entry *route = &view->route;
    sort_and_drop_repeats(route);
    struct keyed_read *keyed = ARENA_NEW(&changeset->arena, struct keyed_read, 1);
    *keyed =
        (struct keyed_read){.view = view_ref(view),
                            .round = changeset->round,
                            .asked = ARENA_NEW(&changeset->arena, uint64_t, route->keys.count)};
    VEC_EACH (key, &route->keys)
        keyed->asked[keyed->asked_count++] = (*key)->hash;

    struct read read =
        query_as_keyed_read(&view->as, changeset, NOW, route->keys.items, route->keys.count);
    read.trial = true;
    read.timeout_ms = TIMEOUT_MS;
    read.expected_us += (int64_t)view->result.count / ROWS_MERGED_PER_US;
    read.on_done = on_read;
    read.context = keyed;
    reader_add(reader, &read);
    view_set_state(view, VIEW_READING_KEYS);
}

static struct keyed_size size_of(const struct view *view)
{
    return (struct keyed_size){view->route.keys.count, view->result.count};
}

void keyed_reads_announce(struct views *views)
{
    for (struct view *view = views->in_state[VIEW_CHANGED]; view; view = view->next) {
        if (!view->route.keys.count)
            continue;
        view_choose_payer(view);
        scheduler_expect_keys(views->scheduler, &view->task, size_of(view));
    }
}

bool keyed_reads_queue(struct views *views, struct changeset *changeset, struct reader *reader)
{
    struct view *view;
    while ((view = views->in_state[VIEW_CHANGED]) && agenda_has_time(views->agenda)) {
        if (!view->route.keys.count)
            view_set_state(view, VIEW_CURRENT); /* it was catching up, and had missed nothing */
        else if (scheduler_admit_keys(views->scheduler, &view->task, size_of(view)))
            queue_read(view, changeset, reader);
        else
            view_outdate(view, LANE_URGENT);
    }
    return !view;
}
