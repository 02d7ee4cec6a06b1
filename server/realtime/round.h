/*
 * A round brings every view to one snapshot of the database. One runs at a time, and there is no
 * debounce: whatever arrives meanwhile makes up the next, so batches grow with the load.
 */
#pragma once

#include "realtime/engine.h"

/*
 * How long the next round should wait. Short rounds back to back would take a core from the writers
 * for little gain, so while each ends with the next already wanted, they start further apart.
 */
int64_t round_delay_us(const struct hub *hub);

/* When it ends, `hub->round` is NULL again and the hub is nudged. */
void round_start(struct hub *hub);
