/*
 * Which of the waiting views a round reloads. Urgent ones go first, slow ones get few connections,
 * and a session's views go together where they can, so that it can move on to their snapshot.
 */
#pragma once

#include "realtime/view.h"

/* What the next round will wait for. */
enum { CHEAP_RELOAD_US = 5000 };

struct chosen {
    struct view *view;
    int64_t expected_us;
    bool is_slow;
};

struct choice {
    VEC(struct chosen) views; /* the cheapest first */
    bool is_cheap, is_slow;
};

/* Moves the chosen views to VIEW_RELOADING. The caller releases `views`. */
struct choice choose_reloads(struct hub *hub, uint64_t round);

/* Whether a round that started now would find something to reload. */
bool reload_is_due(const struct hub *hub);
