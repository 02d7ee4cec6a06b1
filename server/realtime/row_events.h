/*
 * Row events for listening views. Each changed key is read as the listener twice, in this round's
 * snapshot and in the past, so that deletes and old values obey the filter and the policies too.
 */
#pragma once

#include "realtime/view.h"

struct hearing;

/* Queues the reads for the listening views in VIEW_KEYED. Their memory is the changeset's. */
struct hearing *row_events_queue(struct hub *hub, struct changeset *changeset, struct reader *now);

/* Call once both readers are done and the past has moved on. */
void row_events_send(struct hearing *hearings);
