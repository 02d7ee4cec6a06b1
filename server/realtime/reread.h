/* Reads the keys that the router gave to views, as each view's identity, inside the round. */
#pragma once

#include "realtime/view.h"

/* Queues the reads for the views in VIEW_KEYED. Their memory is the changeset's. */
void reread_queue(struct hub *hub, struct changeset *changeset, struct reader *now);
