/* Where events go: standard output, or a file that ends with a commit whenever it is opened. */
#pragma once

#include "feed/position.h"

struct output {
    struct buf text; /* not yet written */
    int fd;
    const char *name;
    bool regular;     /* it cannot stall, and can be made durable */
    bool recoverable; /* a regular file that this process has to itself */
    bool holding;     /* a lock is held: keep the text sooner than wait for a reader */
};

/*
 * `path` is NULL for standard output. A file is cut back to its last commit, whose line is added to
 * `last_commit`; what follows `synced` may not have reached the disk. Close the output after a
 * failure too.
 */
MUST_CHECK bool output_open(struct output *output, const char *path, const struct position *synced,
                            struct buf *last_commit, struct error *err);

/* Drops what was not flushed. */
void output_close(struct output *output);

bool output_is_full(const struct output *output);
MUST_CHECK bool output_flush(struct output *output, struct error *err);

static inline MUST_CHECK bool output_flush_if_full(struct output *output, struct error *err)
{
    return !output_is_full(output) || output_flush(output, err);
}

/* Flushes, and makes a file durable. */
MUST_CHECK bool output_sync(struct output *output, struct error *err);
