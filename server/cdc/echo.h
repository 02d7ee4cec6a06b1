/*
 * An API write is reported twice: by the API as it commits, and by capture. The two are matched by
 * transaction, table and key, never by transaction alone, which cascades and the application's own
 * triggers share.
 */
#pragma once

#include "cdc/change.h"

/* Takes `from_api`, and returns what `captured` does not report too. */
struct change *echoes_remove(struct change *from_api, const struct change *captured);
