/* A row event as the payload of `postgres_changes`. No I/O. */
#pragma once

#include "api/supabase/binding.h"
#include "realtime/listener.h"

/* Puts it for `binding` and those like it. Their ids count from `first_id`. False if none wants it.
 */
MUST_CHECK bool change_encode(struct buf *out, const struct bindings *bindings,
                              const struct binding *binding, long first_id,
                              const struct row_event *event, double now);
