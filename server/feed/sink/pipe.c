/*
 * Standard output, or a pipe or device that --out names. Delivery is at least once.
 *
 * A pipe has no acknowledgements. The nearest thing is that the reader has taken the bytes out of
 * it, so `sync` waits until the pipe is empty. If the reader dies first, the position is not
 * stored, and the next start repeats what it left behind.
 */
#include "feed/lines.h"
#include "feed/sink/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

struct pipe {
    struct sink sink;
    int fd;
    mode_t mode;
};

static struct pipe *pipe_of(struct sink *sink)
{
    return CONTAINER_OF(sink, struct pipe, sink);
}

static bool cannot(const char *verb, const struct sink *sink, struct error *err)
{
    return error_set(err, ERR_FAILED, NULL, "cannot %s %s: %s", verb, sink->name, strerror(errno));
}

static bool open_pipe(struct sink *sink, struct error *err)
{
    struct pipe *pipe = pipe_of(sink);
    const char *path = sink->request.target;
    sink->name = path ? path : "standard output";

    struct stat status;
    pipe->fd = path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : dup(STDOUT_FILENO);
    if (pipe->fd < 0 || fstat(pipe->fd, &status) != 0)
        return cannot("open", sink, err);

    pipe->mode = status.st_mode;
    sink->never_stalls = S_ISREG(pipe->mode);
    return true;
}

/* Fails as soon as the reader has gone, or succeeds after `wait_ms`. */
static bool watch_reader(const struct pipe *pipe, int wait_ms, struct error *err)
{
    return poll(&(struct pollfd){.fd = pipe->fd}, 1, wait_ms) <= 0 ||
           error_set(err, ERR_FAILED, "the next start repeats what it had not read",
                     "the reader of %s has gone", pipe->sink.name);
}

static bool write_pipe(struct sink *sink, const char *text, size_t len, struct error *err)
{
    struct pipe *pipe = pipe_of(sink);
    bool written = write_all(pipe->fd, text, len);
    if (!written && errno != EPIPE)
        return cannot("write to", sink, err);
    return watch_reader(pipe, 0, err) && (written || cannot("write to", sink, err));
}

/* Some programs, Node among them, give their children a socket for a pipe. */
static bool has_unread_bytes(const struct pipe *pipe)
{
    int bytes = 0;
    return (S_ISFIFO(pipe->mode) || S_ISSOCK(pipe->mode)) &&
           ioctl(pipe->fd, S_ISFIFO(pipe->mode) ? FIONREAD : SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

static bool sync_pipe(struct sink *sink, struct error *err)
{
    struct pipe *pipe = pipe_of(sink);
    if (S_ISREG(pipe->mode))
        return fdatasync(pipe->fd) == 0 || cannot("sync", sink, err);

    /* No event says that a pipe has become empty. */
    for (int wait_ms = 1; has_unread_bytes(pipe); wait_ms += wait_ms < SINK_WAIT_MS)
        if (!watch_reader(pipe, wait_ms, err))
            return false;

    /* A socket is also empty once its reader has died. */
    return watch_reader(pipe, 0, err);
}

static void close_pipe(struct sink *sink)
{
    if (pipe_of(sink)->fd >= 0)
        close(pipe_of(sink)->fd);
}

const struct sink_kind pipe_sink = {
    .size = sizeof(struct pipe),
    .open = open_pipe,
    .write = write_pipe,
    .sync = sync_pipe,
    .close = close_pipe,
};
