/*
 * The buffer between a feed's sources and its sink. Sources append events to `text`, and flush it
 * when it is full or they have nothing more for now, so a sink gets large batches from a backlog
 * and small ones without delay from a quiet database. `text` holds whole lines whenever it is
 * flushed.
 *
 * A destination may block for days. A transaction that waited with it would hold back vacuum, and
 * its table lock would make a migration queue, with the application behind that. So events that are
 * read in a transaction are deferred until it has ended: in memory up to a bound, and past that in
 * a temporary file, the spool.
 */
#pragma once

#include "feed/encoding.h"
#include "feed/sink/sink.h"

struct output {
    struct buf text;          /* not yet written; it follows what is in the spool */
    struct encoding encoding; /* of `text` and the spool; a sink gets UTF-8 */
    struct sink *sink;
    bool failed; /* the latest error is the sink's, not the source's */

    int transactions;    /* that are open in the source database */
    int spool;           /* valid while there are `spooled` flushes */
    VEC(size_t) spooled; /* their lengths */
};

/* The kind that takes `url`. NULL, with a usage error, if none does or a setting is missing. */
MUST_CHECK const struct sink_kind *
output_kind_for_url(const char *url, const struct settings *settings, struct error *err);

/* The kind for --out's `path`, or for standard output if that is NULL. */
const struct sink_kind *output_kind_for_path(const char *path);

MUST_CHECK bool output_open(struct output *output, const struct sink_kind *kind,
                            const struct sink_request *request, struct error *err);

/* Drops what was not flushed. Accepts an output that was never opened. */
void output_close(struct output *output);

/* These go around each transaction during which events are written. They nest. */
void output_defer(struct output *output);
void output_resume(struct output *output);

bool output_is_full(const struct output *output);

/* While output is deferred, this and the next never wait for the destination. */
MUST_CHECK bool output_flush(struct output *output, struct error *err);

static inline MUST_CHECK bool output_flush_if_full(struct output *output, struct error *err)
{
    return !output_is_full(output) || output_flush(output, err);
}

/* Flushes, and waits until the destination has acknowledged everything. */
MUST_CHECK bool output_sync(struct output *output, struct error *err);
