/*
 * Snapshots, taken in chunks while writers go on.
 *
 * Each chunk is a range of keys, read in a database snapshot of its own. It is written at the place
 * in the stream where the transactions that this snapshot sees end. So a chunk is as new as all
 * that came before it and older than all that follows, and no row has to give way to a change.
 */
#pragma once

#include "feed/source/source.h"

/* Takes every snapshot that is due, or as much as it can until the source is to stop. */
MUST_CHECK bool chunks_take_all(struct source *source, struct error *err);

/*
 * A row has moved to `key` (JSON) without all its values. If that is behind the snapshot, no chunk
 * would bring them, so the next one reads it too.
 */
void chunks_read_again(struct feed_table *table, const char *key);
