#include "feed/output.h"

#include "feed/lines.h"
#include "feed/record.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FLUSH_BYTES = 512 * 1024, MOST_HELD_BYTES = 64 * 1024 * 1024 };

static bool cannot(const char *verb, const struct output *output, struct error *err)
{
    return error_set(err, ERR_FAILED,
                     output->regular ? "nothing is lost: the next start goes on from here" : NULL,
                     "cannot %s %s: %s", verb, output->name, strerror(errno));
}

/* A holder of the consumer's name that has just lost it needs a moment to notice. */
static bool lock_file(const struct output *output, struct error *err)
{
    enum { TRIES = 50, PAUSE_MS = 100 };
    for (int tries = 1; flock(output->fd, LOCK_EX | LOCK_NB) != 0; tries++) {
        if (errno != EWOULDBLOCK)
            return cannot("lock", output, err);
        if (tries == TRIES)
            return error_set(err, ERR_FAILED, "give each feed a file of its own",
                             "another feed is writing to %s", output->name);
        poll(NULL, 0, PAUSE_MS);
    }
    return true;
}

static bool starts_like(const struct line *line, const char *start)
{
    size_t len = strlen(start);
    return memcmp(line->text, start, line->len < len ? line->len : len) == 0;
}

/* An editor may have taken the last line feed away. */
static bool is_commit(const struct line *line)
{
    struct record record;
    struct error torn;
    return line->len && starts_like(line, "{\"op\":\"commit\"") &&
           (line->complete || record_parse(&record, line->text, line->len, &torn));
}

static bool is_after(const struct line *commit, const struct position *synced)
{
    struct record record;
    struct error reported_later;
    return record_parse(&record, commit->text, commit->len, &reported_later) &&
           position_same_history(&record.position, synced) &&
           position_compare(&record.position, synced) > 0;
}

/*
 * Finds the last commit that has nothing missing before it, and where that ends. After a power cut,
 * any part that was not synced may read as zeros.
 */
static bool find_last_commit(const struct output *output, struct lines *lines,
                             const struct position *synced, struct buf *commit, off_t *end,
                             struct error *err)
{
    for (struct line line; lines_previous(lines, &line, err);) {
        if (!line.text)
            return true;
        if (memchr(line.text, '\0', line.len) && (!*line.text || starts_like(&line, "{"))) {
            buf_truncate(commit, 0);
            *end = 0;
        } else if (is_commit(&line)) {
            if (!*end) {
                buf_add(commit, line.text, line.len);
                *end = line.offset + (off_t)line.len + 1;
            }
            if (!is_after(&line, synced))
                return true;
        } else if (!*end && !starts_like(&line, "{\"op\":\"") && !starts_like(&line, "\r")) {
            return error_set(err, ERR_FAILED, "give --out a new file, or one that this feed wrote",
                             "%s holds something other than events", output->name);
        }
    }
    return false;
}

static bool cut_back(const struct output *output, const struct position *synced,
                     struct buf *last_commit, struct error *err)
{
    struct lines lines = lines_from_end(output->fd);
    off_t size = lines.held_offset;
    off_t end = 0;
    bool ok = find_last_commit(output, &lines, synced, last_commit, &end, err);
    lines_fini(&lines);
    if (!ok || end == size)
        return ok;
    if (end > size)
        return write_all(output->fd, "\n", 1) || cannot("write to", output, err);
    return ftruncate(output->fd, end) == 0 || cannot("cut back", output, err);
}

static void sync_folder_of(const char *path)
{
    char *copy = mem_strdup(path);
    int folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    free(copy);
}

bool output_open(struct output *output, const char *path, const struct position *synced,
                 struct buf *last_commit, struct error *err)
{
    struct stat status;
    bool special = path && stat(path, &status) == 0 && !S_ISREG(status.st_mode);
    int flags = (special ? O_WRONLY : O_RDWR) | O_CREAT | O_APPEND | O_CLOEXEC;
    *output = (struct output){
        .fd = path ? open(path, flags, 0666) : dup(STDOUT_FILENO),
        .name = path ? path : "standard output",
    };
    if (output->fd < 0 || fstat(output->fd, &status) != 0)
        return error_set(err, ERR_FAILED, NULL, "cannot open %s: %s", output->name,
                         strerror(errno));
    output->regular = S_ISREG(status.st_mode);
    if (!path || !output->regular)
        return true;
    sync_folder_of(path);
    output->recoverable = lock_file(output, err) && cut_back(output, synced, last_commit, err);
    return output->recoverable;
}

void output_close(struct output *output)
{
    struct error ignored; /* the next start cuts it back, or reports why it cannot */
    if (output->recoverable)
        cut_back(output, &(struct position){0}, &output->text, &ignored);
    if (output->name && output->fd >= 0)
        close(output->fd);
    buf_fini(&output->text);
}

bool output_is_full(const struct output *output)
{
    bool patient = output->holding && !output->regular;
    return output->text.len >= (patient ? MOST_HELD_BYTES : FLUSH_BYTES);
}

bool output_flush(struct output *output, struct error *err)
{
    if (!write_all(output->fd, output->text.data, output->text.len))
        return cannot("write to", output, err);
    /* The disk works while more is read, and the next sync is short. */
    if (output->regular && output->text.len >= FLUSH_BYTES)
        sync_file_range(output->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    buf_truncate(&output->text, 0);
    return true;
}

bool output_sync(struct output *output, struct error *err)
{
    return output_flush(output, err) &&
           (!output->regular || fdatasync(output->fd) == 0 || cannot("sync", output, err));
}
