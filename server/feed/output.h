/*
 * The buffer between a feed's sources and its sink. Sources append events to `text`, and flush it
 * when it is full or they have nothing more for now, so a sink gets large batches from a backlog
 * and small ones without delay from a quiet database. `text` holds whole lines whenever it is
 * flushed.
 */
#pragma once

#include "feed/sink/sink.h"

struct output {
    struct buf text; /* not yet written */
    struct sink *sink;
    bool holding; /* a lock is held: keep the text sooner than wait for the destination */
    bool failed;  /* the latest error is the sink's, not the source's */
};

MUST_CHECK bool output_open(struct output *output, const struct sink_kind *kind,
                            const struct sink_request *request, struct error *err);

/* Drops what was not flushed. Accepts an output that was never opened. */
void output_close(struct output *output);

bool output_is_full(const struct output *output);
MUST_CHECK bool output_flush(struct output *output, struct error *err);

static inline MUST_CHECK bool output_flush_if_full(struct output *output, struct error *err)
{
    return !output_is_full(output) || output_flush(output, err);
}

/* Flushes, and waits until the destination has acknowledged everything. */
MUST_CHECK bool output_sync(struct output *output, struct error *err);
