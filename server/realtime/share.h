/*
 * A session's share of the time that reads take, in PostgreSQL and on the loop. It binds only while
 * others have work: an idle server holds nobody back.
 */
#pragma once

#include "realtime/view.h"

/* Call for each view that has keys in this round, before asking about any. */
void share_expect_keys(const struct view *view, uint64_t round);

/* Whether this round may read the view's keys. If not, it is reloaded beside the rounds. */
bool share_admits_keys(const struct view *view);

void share_charge_reload(const struct view *view, int64_t cost_us);

/* Whether the view's reload must wait until its session has rested, or its client reads. */
bool share_is_spent(const struct view *view);

/* How long the view has waited for its reload, not counting rests. */
int64_t share_waited_us(const struct view *view);
