#include "realtime/reread.h"

#include "realtime/share.h"

#include <utlist.h>

enum {
    TRIAL_TIMEOUT_MS = 100, /* the longest that one view can hold up a round */
    SLOW_KEY_US = 2000,
    MAX_STRIKES = 10,
};

struct reread {
    struct view *view;
    uint64_t round;
    uint64_t *asked; /* sorted */
    size_t asked_count;
};

/* One slow read may be the machine's fault. After more, the view stays out of rounds a while. */
static void note_cost(struct view *view, int64_t key_cost_us)
{
    view->key_cost_us = key_cost_us + 1;
    if (key_cost_us < SLOW_KEY_US)
        view->strikes = 0;
    else if (view->strikes < MAX_STRIKES)
        view->strikes++;
    if (view->strikes > 1)
        view->reloads_owed = 1 << view->strikes;
}

static void apply(const struct reread *reread, const PGresult *rows)
{
    struct view *view = reread->view;
    struct edition edition = view_next_edition(view, reread->round, false);
    struct error err;
    enum draft_outcome outcome = draft_from_keys(&edition.draft, &view->result, view->program->plan,
                                                 rows, reread->asked, reread->asked_count);
    if (outcome == DRAFT_NEEDS_ALL) {
        view_outdate(view, VIEW_URGENT);
    } else if (outcome == DRAFT_UNCHANGED) {
        view_set_state(view, VIEW_CURRENT);
    } else if (edition_encode(&edition, &view->result, view->hub->settings, &err)) {
        view_publish(view, &edition);
        view_set_state(view, VIEW_CURRENT);
    } else {
        view_fail(view, &err);
    }
    edition_fini(&edition);
}

/* A failure here may be a forged key's fault, so only a reload's failure reaches subscribers. */
static void on_read(struct read *read, const struct error *err)
{
    const struct reread *reread = read->context;
    struct view *view = reread->view;
    if (view->state == VIEW_KEYED && err) {
        if (err->code == ERR_QUERY_TIMEOUT)
            note_cost(view, (int64_t)TRIAL_TIMEOUT_MS * 1000);
        view_outdate(view, VIEW_URGENT);
    } else if (view->state == VIEW_KEYED) {
        note_cost(view, read->cost_us / (int64_t)reread->asked_count);
        view->is_provisional |= read->is_provisional;
        apply(reread, read->rows);
    }
    view_unref(view);
}

static int compare_keys(const void *a, const void *b)
{
    return compare_hashes(&(*(const struct changed_key *const *)a)->hash,
                          &(*(const struct changed_key *const *)b)->hash);
}

/* Several rounds, or two spellings, can bring the same key. */
static void drop_repeated_keys(struct view *view)
{
    VEC_SORT(&view->keys, compare_keys);
    size_t kept = 0;
    VEC_EACH (key, &view->keys)
        if (!kept || view->keys.items[kept - 1]->hash != (*key)->hash)
            view->keys.items[kept++] = *key;
    view->keys.count = kept;
}

static void queue_read(struct view *view, struct changeset *changeset, struct reader *now)
{
    struct reread *reread = ARENA_NEW(&changeset->arena, struct reread, 1);
    *reread = (struct reread){.view = view_ref(view),
                              .round = changeset->round,
                              .asked = ARENA_NEW(&changeset->arena, uint64_t, view->keys.count)};
    VEC_EACH (key, &view->keys)
        reread->asked[reread->asked_count++] = (*key)->hash;

    struct read read =
        view_keyed_read(view, &changeset->arena, NOW, view->keys.items, view->keys.count);
    read.trial = true;
    read.timeout_ms = TRIAL_TIMEOUT_MS;
    read.on_done = on_read;
    read.context = reread;
    reader_add(now, &read);
}

void reread_queue(struct hub *hub, struct changeset *changeset, struct reader *now)
{
    struct view *view;
    struct view *next;
    DL_FOREACH (hub->views_in[VIEW_KEYED], view) {
        if (view->program->listens)
            continue;
        drop_repeated_keys(view);
        share_expect_keys(view, changeset->round);
    }
    DL_FOREACH_SAFE (hub->views_in[VIEW_KEYED], view, next) {
        if (view->program->listens)
            continue;
        if (!view->reloads_owed && share_admits_keys(view))
            queue_read(view, changeset, now);
        else
            view_outdate(view, VIEW_URGENT);
    }
}
