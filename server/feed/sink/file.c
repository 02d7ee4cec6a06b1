/*
 * The regular file that --out names. It holds each event exactly once.
 *
 * The file is its own record of how far the feed has got. Opening it cuts off what follows its last
 * commit, and the feed goes on after that commit. Cutting destroys data, so it happens only after
 * the file has proved to be this feed's: by the name in that commit or, if there is no commit yet,
 * by the history in its events' positions.
 */
#include "feed/lines.h"
#include "feed/sink/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

enum { WRITE_BACK_BYTES = 256 * 1024 };

struct file {
    struct sink sink;
    int fd;
    bool written; /* by this run, which so has it to itself */
};

/* What reading a file backwards has found. */
struct tail {
    off_t end;           /* of the last commit that has nothing missing before it; 0 if none */
    struct buf commit;   /* that line */
    bool recognised;     /* some line is surely this feed's */
    bool has_other_text; /* some line is neither blank nor surely this feed's */
};

static struct file *file_of(struct sink *sink)
{
    return CONTAINER_OF(sink, struct file, sink);
}

static bool cannot(const char *verb, const struct file *file, struct error *err)
{
    return error_set(err, ERR_FAILED, "nothing is lost: the next start goes on from here",
                     "cannot %s %s: %s", verb, file->sink.name, strerror(errno));
}

static bool not_own(const struct file *file, struct error *err)
{
    return error_set(err, ERR_FAILED, "give --out a new file, or one that this feed wrote",
                     "%s holds something other than events of feed %s", file->sink.name,
                     file->sink.request.feed);
}

/* A holder of the consumer's name that has just lost it needs a moment to notice. */
static bool lock_file(const struct file *file, struct error *err)
{
    enum { TRIES = 50, PAUSE_MS = 100 };
    for (int tries = 1; flock(file->fd, LOCK_EX | LOCK_NB) != 0; tries++) {
        if (errno != EWOULDBLOCK)
            return cannot("lock", file, err);
        if (tries == TRIES)
            return error_set(err, ERR_FAILED, "give each feed a file of its own",
                             "another feed is writing to %s", file->sink.name);
        poll(NULL, 0, PAUSE_MS);
    }
    return true;
}

/* Whether they agree as far as the shorter goes. */
static bool starts_like(const struct line *line, const char *start)
{
    size_t len = strlen(start);
    return memcmp(line->text, start, line->len < len ? line->len : len) == 0;
}

/* Going on from another feed's last commit would pass over this one's events before it. */
static bool check_feed_name(const struct file *file, const struct record *commit, struct error *err)
{
    struct buf name = {0};
    bool own = !json_span_decode(&name, commit->feed) ||
               strcmp(buf_str(&name), file->sink.request.feed) == 0;
    buf_fini(&name);
    return own || error_set(err, ERR_FAILED, "give each feed a file of its own",
                            "%s was written by feed %.*s", file->sink.name, (int)commit->feed.len,
                            commit->feed.at);
}

/*
 * A crash leaves two kinds of line that are no event: a last one that was cut short and, after a
 * power cut, ones in which a part that was not synced reads as zeros.
 */
static bool take_damaged_line(const struct file *file, const struct line *line, struct tail *tail,
                              struct error *err)
{
    bool zeroed = memchr(line->text, '\0', line->len) && (!*line->text || *line->text == '{');
    bool cut_short = !line->complete && starts_like(line, "{\"op\":\"");
    if (zeroed) {
        buf_truncate(&tail->commit, 0);
        tail->end = 0;
    } else if (!cut_short) {
        return err->code == ERR_UNSUPPORTED ? false : not_own(file, err);
    }

    /* A file begins with a schema event, which may be all that a feed came to write. */
    bool is_start = line->offset == 0 && file->sink.request.stored.source &&
                    (starts_like(line, "{\"op\":\"schema\",\"columns\":[{\"name\":") ||
                     (!*line->text && !memcmp(line->text, line->text + 1, line->len - 1)));
    tail->recognised |= is_start;
    tail->has_other_text = true;
    return true;
}

/* Reads back to a commit that is known to be on the disk, which is one at or before `synced`. */
static bool read_tail(const struct file *file, struct lines *lines, const struct position *synced,
                      struct tail *tail, struct error *err)
{
    for (struct line line; lines_previous(lines, &line, err);) {
        if (!line.text)
            return tail->recognised || !tail->has_other_text || not_own(file, err);

        /* Between commits, only zeros matter. */
        if (tail->end && !starts_like(&line, "{\"op\":\"commit\"") &&
            !memchr(line.text, '\0', line.len))
            continue;

        struct record record;
        bool zeros_only = line.len && !*line.text;
        err->code = ERR_FAILED;
        if (zeros_only || !record_parse(&record, line.text, line.len, err) ||
            memchr(line.text, '\0', line.len)) {
            if (!take_damaged_line(file, &line, tail, err))
                return false;
        } else if (record.op == OP_COMMIT) {
            if (!check_feed_name(file, &record, err))
                return false;
            tail->recognised = true;
            if (!tail->end) {
                buf_add(&tail->commit, line.text, line.len);
                tail->end = line.offset + (off_t)line.len + 1;
            }
            if (!position_same_history(&record.position, synced) ||
                position_compare(&record.position, synced) <= 0)
                return true;
        } else if (record.op != OP_NONE) {
            tail->recognised |= position_same_history(&record.position, &file->sink.request.stored);
            tail->has_other_text = true;
        }
    }
    return false;
}

/* Makes the file end with its last commit, and leaves that line in `tail`. */
static bool cut_back(const struct file *file, const struct position *synced, struct tail *tail,
                     struct error *err)
{
    struct lines lines = lines_from_end(file->fd);
    off_t size = lines.held_offset;
    bool ok = read_tail(file, &lines, synced, tail, err);
    lines_fini(&lines);
    if (!ok || tail->end == size)
        return ok;

    /* An editor may have taken the last line feed away. */
    if (tail->end > size)
        return write_all(file->fd, "\n", 1) || cannot("write to", file, err);
    return ftruncate(file->fd, tail->end) == 0 || cannot("cut back", file, err);
}

/* A new file survives a power cut only if its folder does. */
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

static bool open_file(struct sink *sink, struct error *err)
{
    struct file *file = file_of(sink);
    sink->name = sink->request.target;
    sink->never_stalls = true;

    file->fd = open(sink->name, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file->fd < 0)
        return error_set(err, ERR_FAILED, NULL, "cannot open %s: %s", sink->name, strerror(errno));
    sync_folder_of(sink->name);

    struct tail tail = {0};
    struct record commit;
    bool ok = lock_file(file, err) && cut_back(file, &sink->request.stored, &tail, err) &&
              record_parse(&commit, buf_str(&tail.commit), tail.commit.len, err);
    if (ok)
        sink->held = commit.position;
    if (ok && commit.snapshot.len && commit.raw.len)
        record_add_progress(&sink->held_snapshot,
                            (uint32_t)json_span_size(json_span_member(commit.snapshot, "oid")),
                            PROGRESS_UNKNOWN);
    else if (ok && commit.snapshot.len)
        buf_add(&sink->held_snapshot, commit.snapshot.at, commit.snapshot.len);
    buf_fini(&tail.commit);
    return ok;
}

static bool write_file(struct sink *sink, const char *text, size_t len, struct error *err)
{
    struct file *file = file_of(sink);
    if (len && !file->written) {
        /* A new consumer had no history when the file was opened. Closing needs to know it. */
        struct json_span lines = {text, len};
        struct json_span line = sink_take_line(&lines);
        struct record first;
        if (!record_parse(&first, line.at, line.len, err))
            return false;
        sink->request.stored = first.position;
        file->written = true;
    }
    if (!write_all(file->fd, text, len))
        return cannot("write to", file, err);

    /* The disk works while more is read, and the next sync is short. */
    if (len >= WRITE_BACK_BYTES)
        sync_file_range(file->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return true;
}

static bool sync_file(struct sink *sink, struct error *err)
{
    return fdatasync(file_of(sink)->fd) == 0 || cannot("sync", file_of(sink), err);
}

/* A file that is moved away after a stop must not end inside a transaction. */
static void close_file(struct sink *sink)
{
    struct file *file = file_of(sink);
    struct tail tail = {0};
    struct error ignored; /* the next start cuts it back, or reports why it cannot */
    if (file->written)
        cut_back(file, &(struct position){0}, &tail, &ignored);
    buf_fini(&tail.commit);
    if (file->fd >= 0)
        close(file->fd);
}

const struct sink_kind file_sink = {
    .size = sizeof(struct file),
    .open = open_file,
    .write = write_file,
    .sync = sync_file,
    .close = close_file,
};
