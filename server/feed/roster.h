/* Lists and removes consumers. */
#pragma once

#include "feed/consumer.h"

/* Appends a table for people and for awk. */
MUST_CHECK bool roster_list(const struct settings *settings, struct buf *out, struct error *err);

/* Refuses one that is running. */
MUST_CHECK bool roster_drop(const struct settings *settings, const char *name, struct error *err);

/* The same for a consumer that is locked and loaded. */
bool roster_remove(struct consumer *consumer, struct error *err);
