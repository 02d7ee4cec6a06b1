/* Subscriptions get their views at the start of a round, so that they start at its snapshot. */
#pragma once

#include "realtime/engine.h"

void sessions_admit(struct hub *hub, uint64_t round);
