/* Reads the lines of a file or pipe of any size, forwards or backwards, holding little of it. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <sys/types.h>

/* It lasts until the next read. `text` is NULL when there are no more. */
struct line {
    const char *text;
    size_t len;    /* without the line feed */
    bool complete; /* it has one */
    off_t offset;
};

struct lines {
    int fd;
    struct buf held;
    off_t held_offset; /* of held.data in the file */
    size_t used;       /* forwards: how much of `held` was given out */
    bool ended;
};

MUST_CHECK bool lines_next(struct lines *lines, struct line *line, struct error *err);

/* Whether lines_next() would have to wait for a writer. */
bool lines_would_wait(const struct lines *lines);

/* Starts at the end of a regular file. */
struct lines lines_from_end(int fd);
MUST_CHECK bool lines_previous(struct lines *lines, struct line *line, struct error *err);

void lines_fini(struct lines *lines);

/* These set errno on failure. */
MUST_CHECK bool write_all(int fd, const char *data, size_t len);
MUST_CHECK bool read_at(int fd, char *data, size_t len, off_t offset);

/* A file without a name, in TMPDIR or else in /var/tmp, which unlike /tmp is seldom memory. Or -1.
 */
MUST_CHECK int open_temporary_file(void);
