#include "feed/lines.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

enum { BLOCK_BYTES = 256 * 1024, LONGEST_LINE_BYTES = 1024 * 1024 * 1024 };

static bool cannot_read(struct error *err)
{
    return error_set(err, ERR_FAILED, NULL, "cannot read the events: %s", strerror(errno));
}

static bool check_length(const struct lines *lines, struct error *err)
{
    return lines->held.len <= LONGEST_LINE_BYTES ||
           error_set(err, ERR_FAILED, "a feed has one event on each line", "a line is over 1 GB");
}

static bool read_on(struct lines *lines, struct error *err)
{
    buf_drop_front(&lines->held, lines->used);
    lines->held_offset += (off_t)lines->used;
    lines->used = 0;
    if (!check_length(lines, err))
        return false;
    ssize_t got = read(lines->fd, buf_reserve(&lines->held, BLOCK_BYTES), BLOCK_BYTES);
    if (got < 0)
        return errno == EINTR || cannot_read(err);
    buf_truncate(&lines->held, lines->held.len + (size_t)got);
    lines->ended = got == 0;
    return true;
}

static const char *find_feed(const struct lines *lines, size_t searched)
{
    size_t from = lines->used + searched;
    return memchr(buf_str(&lines->held) + from, '\n', lines->held.len - from);
}

bool lines_next(struct lines *lines, struct line *line, struct error *err)
{
    const char *feed;
    for (size_t searched = 0; !(feed = find_feed(lines, searched)) && !lines->ended;) {
        searched = lines->held.len - lines->used;
        if (!read_on(lines, err))
            return false;
    }
    const char *start = buf_str(&lines->held) + lines->used;
    size_t len = feed ? (size_t)(feed - start) : lines->held.len - lines->used;
    *line = (struct line){feed || len ? start : NULL, len, feed != NULL,
                          lines->held_offset + (off_t)lines->used};
    lines->used += len + line->complete;
    return true;
}

bool lines_would_wait(const struct lines *lines)
{
    struct pollfd input = {.fd = lines->fd, .events = POLLIN};
    return !lines->ended && !find_feed(lines, 0) && poll(&input, 1, 0) == 0;
}

struct lines lines_from_end(int fd)
{
    return (struct lines){.fd = fd, .held_offset = lseek(fd, 0, SEEK_END)};
}

static bool read_back(struct lines *lines, struct error *err)
{
    size_t held = lines->held.len;
    size_t wanted = held > BLOCK_BYTES ? held : BLOCK_BYTES;
    if ((off_t)wanted > lines->held_offset)
        wanted = (size_t)lines->held_offset;
    buf_reserve(&lines->held, wanted);
    memmove(lines->held.data + wanted, lines->held.data, held);
    buf_truncate(&lines->held, held + wanted);
    lines->held_offset -= (off_t)wanted;
    return read_at(lines->fd, lines->held.data, wanted, lines->held_offset) || cannot_read(err);
}

bool lines_previous(struct lines *lines, struct line *line, struct error *err)
{
    struct buf *held = &lines->held;
    const char *feed;
    while (!(feed = held->len ? memrchr(held->data, '\n', held->len - 1) : NULL) &&
           lines->held_offset > 0)
        if (!check_length(lines, err) || !read_back(lines, err))
            return false;
    *line = (struct line){0};
    if (!held->len)
        return true;
    size_t start = feed ? (size_t)(feed + 1 - held->data) : 0;
    bool complete = held->data[held->len - 1] == '\n';
    *line = (struct line){held->data + start, held->len - start - complete, complete,
                          lines->held_offset + (off_t)start};
    held->len = start; /* not buf_truncate(), whose terminator would land on the line */
    return true;
}

void lines_fini(struct lines *lines)
{
    buf_fini(&lines->held);
}

bool write_all(int fd, const char *data, size_t len)
{
    while (len) {
        ssize_t written = write(fd, data, len);
        if (written >= 0) {
            data += written;
            len -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

bool read_at(int fd, char *data, size_t len, off_t offset)
{
    for (size_t done = 0; done < len;) {
        errno = ENODATA; /* if the file ends first */
        ssize_t got = pread(fd, data + done, len - done, offset + (off_t)done);
        if (got <= 0)
            return false;
        done += (size_t)got;
    }
    return true;
}

int open_temporary_file(void)
{
    const char *folder = getenv("TMPDIR");
    struct buf path = {0};
    buf_printf(&path, "%s/rowcast.XXXXXX", folder && *folder ? folder : "/var/tmp");
    int fd = mkostemp(path.data, O_CLOEXEC);
    if (fd >= 0)
        unlink(path.data);
    buf_fini(&path);
    return fd;
}
