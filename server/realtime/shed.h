/*
 * Keeps the memory of all subscriptions under its limit. The sessions that hold most lose theirs,
 * so that a few cannot crowd out the rest.
 */
#pragma once

#include "realtime/engine.h"

void shed_if_full(struct hub *hub);
