/*
 * A session's share of the time that reloads take, in PostgreSQL and on the loop. One that has
 * spent more rests between reloads, but only while others have work: an idle server holds nobody
 * back.
 */
#pragma once

#include "realtime/view.h"

/* Call after each read of the view. Keyed reads are free, since a round limits them. */
void share_charge(const struct view *view, int64_t cost_us);

/* Whether the view's reload must wait. */
bool share_is_spent(const struct view *view);
