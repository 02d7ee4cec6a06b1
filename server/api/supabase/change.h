#pragma once

#include "realtime/session.h"

/* Appends the payload of a `postgres_changes` message. `now` is Unix time in seconds. */
void change_encode(struct buf *out, long binding_id, const struct row_event *event, double now);
