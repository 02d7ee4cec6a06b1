/*
 * Finds the tables that opaque code, such as dynamic SQL, really reads: they are the ones that its
 * backend has locked afterwards. Capture then covers them, and its next catalog has the views watch
 * them and read again. Only branches that ran show, so those views are still rechecked on a timer.
 */
#pragma once

#include "realtime/view.h"

/* Whether to look behind this one of a job's `reload_count` reloads. Few are chosen. */
bool hidden_reads_are_sought(const struct view *view, size_t reload_count);

/* Follows `reload`, an isolated read that was just queued. `view` must outlive the run. */
void hidden_reads_seek(struct view *view, const struct read *reload, struct reader *reader);
