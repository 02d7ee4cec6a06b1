/* Finds the views that a round's changes may concern. When in doubt, it asks. */
#pragma once

#include "realtime/changeset.h"

/*
 * Gives each view its changed keys, or outdates it. Views that were reloaded in an earlier round's
 * snapshot also get what they missed since, from the hub's history, and then count as current.
 */
void route_round(struct hub *hub, const struct changeset *changeset);

/* Takes a routed changeset, and keeps it for as long as a reload may have missed it. */
void history_add(struct hub *hub, struct changeset *changeset);
void history_trim(struct hub *hub);
bool history_has_rounds_after(const struct hub *hub, uint64_t round);
