/*
 * A round brings every view to one snapshot of the database. One runs at a time, and there is no
 * debounce: whatever arrives meanwhile makes up the next, so batches grow with the load.
 */
#pragma once

#include "realtime/engine.h"

/* When it ends, `hub->round` is NULL again and the hub is nudged. */
void round_start(struct hub *hub);
