#include "net/stream.h"

#include "base/buf.h"
#include "base/clock.h"

#include <assert.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

enum { HANDSHAKE_US_PER_TURN = 5000 };

struct tls_context {
    SSL_CTX *openssl;
    unsigned turn;        /* of the loop, when a handshake last ran */
    int64_t handshake_us; /* spent in that turn */
};

struct stream {
    struct ev_loop *loop;
    ev_io reader, writer;
    SSL *tls;
    struct tls_context *tls_context;
    struct buf unsent; /* not yet encrypted */
    bool failed;
    bool read_awaits_room; /* OpenSSL has to write, as in a handshake, before it can read on */
    const struct stream_events *events;
    void *owner;
};

static struct tls_context *fail_tls(SSL_CTX *tls, const char *problem, const char *path,
                                    struct error *err)
{
    unsigned long cause = ERR_peek_error();
    const char *reason =
        ERR_SYSTEM_ERROR(cause) ? strerror(ERR_GET_REASON(cause)) : ERR_reason_error_string(cause);
    error_fill(err, ERR_BAD_SETTING,
               "give a PEM certificate chain and its PEM key, with no passphrase", "%s in %s: %s",
               problem, path, reason ? reason : "unknown cause");
    ERR_clear_error();
    SSL_CTX_free(tls);
    return NULL;
}

struct tls_context *tls_context_new(const char *cert_path, const char *key_path, struct error *err)
{
    SSL_CTX *tls = SSL_CTX_new(TLS_server_method());
    SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
    SSL_CTX_set_options(tls, SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE |
                                 SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                              SSL_MODE_RELEASE_BUFFERS);
    /* Without a passphrase, OpenSSL would ask for one on the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(tls, "");

    if (SSL_CTX_use_certificate_chain_file(tls, cert_path) != 1)
        return fail_tls(tls, "ROWCAST_TLS_CERT: no usable certificate", cert_path, err);
    if (SSL_CTX_use_PrivateKey_file(tls, key_path, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(tls) != 1)
        return fail_tls(tls, "ROWCAST_TLS_KEY: no key for the certificate", key_path, err);

    struct tls_context *context = mem_alloc(sizeof *context);
    context->openssl = tls;
    return context;
}

void tls_context_free(struct tls_context *tls)
{
    if (tls)
        SSL_CTX_free(tls->openssl);
    free(tls);
}

/* Turns what recv() or send() returned into a count, 0 for "not now", or STREAM_ENDED. */
static ssize_t socket_outcome(ssize_t result)
{
    if (result > 0)
        return result;
    return result < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : STREAM_ENDED;
}

/* The same for SSL_read() and SSL_write(). */
static ssize_t tls_outcome(struct stream *stream, int result)
{
    if (result > 0)
        return result;
    int cause = SSL_get_error(stream->tls, result);
    if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE)
        return 0;
    stream->failed |= cause != SSL_ERROR_ZERO_RETURN;
    ERR_clear_error();
    return STREAM_ENDED;
}

/* Returns how many bytes it is done with: all of them, once the stream has failed. */
static size_t send_some(struct stream *stream, const char *data, size_t len)
{
    size_t sent = 0;
    while (sent < len && !stream->failed) {
        ssize_t count;
        if (stream->tls) {
            /* SSL_get_error() would take another library's leftover error for ours. */
            ERR_clear_error();
            count = tls_outcome(stream, SSL_write(stream->tls, data + sent, (int)(len - sent)));
        } else {
            count = socket_outcome(send(stream->writer.fd, data + sent, len - sent, MSG_NOSIGNAL));
        }
        if (count == 0)
            return sent;
        stream->failed = count == STREAM_ENDED;
        sent += (size_t)count;
    }
    return len;
}

static void on_readable(struct ev_loop *loop, ev_io *reader, int events)
{
    (void)loop, (void)events;
    struct stream *stream = CONTAINER_OF(reader, struct stream, reader);
    stream->events->readable(stream->owner);
}

static void on_writable(struct ev_loop *loop, ev_io *writer, int events)
{
    (void)events;
    struct stream *stream = CONTAINER_OF(writer, struct stream, writer);
    if (stream->read_awaits_room && ev_is_active(&stream->reader))
        ev_feed_event(loop, &stream->reader, EV_READ);
    stream->read_awaits_room = false;

    buf_drop_front(&stream->unsent, send_some(stream, stream->unsent.data, stream->unsent.len));
    if (stream->unsent.len)
        return;

    buf_fini(&stream->unsent);
    ev_io_stop(loop, writer);
    stream->events->drained(stream->owner);
}

struct stream *stream_new(struct ev_loop *loop, int fd, struct tls_context *tls)
{
    struct stream *stream = mem_alloc(sizeof *stream);
    stream->loop = loop;
    ev_io_init(&stream->reader, on_readable, fd, EV_READ);
    ev_io_init(&stream->writer, on_writable, fd, EV_WRITE);
    if (tls) {
        stream->tls_context = tls;
        stream->tls = SSL_new(tls->openssl);
        if (!stream->tls || !SSL_set_fd(stream->tls, fd))
            abort(); /* out of memory */
        SSL_set_accept_state(stream->tls);
    }
    return stream;
}

int stream_release(struct stream *stream)
{
    assert(!stream->tls);
    int fd = stream->reader.fd;
    ev_io_stop(stream->loop, &stream->reader);
    ev_io_stop(stream->loop, &stream->writer);
    buf_fini(&stream->unsent);
    free(stream);
    return fd;
}

/* Sends close_notify if the socket has room, so that the client knows that nothing was cut off. */
static void end_tls(struct stream *stream)
{
    if (!stream->tls || stream->failed || stream->unsent.len || SSL_in_init(stream->tls))
        return;
    (void)SSL_shutdown(stream->tls);
    ERR_clear_error();
}

void stream_free(struct stream *stream)
{
    if (!stream)
        return;
    end_tls(stream);
    SSL_free(stream->tls);
    stream->tls = NULL;
    close(stream_release(stream));
}

void stream_set_owner(struct stream *stream, const struct stream_events *events, void *owner)
{
    stream->events = events;
    stream->owner = owner;
    stream_set_reading(stream, true);
}

void stream_set_reading(struct stream *stream, bool reading)
{
    (reading ? ev_io_start : ev_io_stop)(stream->loop, &stream->reader);
}

bool stream_has_tls(const struct stream *stream)
{
    return stream->tls != NULL;
}

static ssize_t read_tls(struct stream *stream, char *into, size_t room)
{
    ERR_clear_error();
    ssize_t count = tls_outcome(stream, SSL_read(stream->tls, into, (int)room));
    stream->read_awaits_room = count == 0 && SSL_want_write(stream->tls);
    if (stream->read_awaits_room)
        stream_await_drain(stream);
    return count;
}

static ssize_t read_in_handshake(struct stream *stream, char *into, size_t room)
{
    struct tls_context *context = stream->tls_context;
    if (context->turn != ev_iteration(stream->loop))
        context->handshake_us = 0;
    context->turn = ev_iteration(stream->loop);

    /* Unread bytes bring it back in the next turn. One that has only to write has no such bytes. */
    if (context->handshake_us >= HANDSHAKE_US_PER_TURN && !SSL_want_write(stream->tls))
        return 0;

    int64_t start_us = clock_us();
    ssize_t count = read_tls(stream, into, room);
    context->handshake_us += clock_us() - start_us;
    return count;
}

ssize_t stream_read(struct stream *stream, char *into, size_t room)
{
    assert(room >= STREAM_MIN_READ_BYTES);
    if (!stream->tls)
        return socket_outcome(recv(stream->reader.fd, into, room, 0));
    if (stream->failed)
        return STREAM_ENDED;
    return (SSL_in_init(stream->tls) ? read_in_handshake : read_tls)(stream, into, room);
}

bool stream_write(struct stream *stream, const void *data, size_t len)
{
    size_t sent = stream->unsent.len ? 0 : send_some(stream, data, len);
    if (sent < len) {
        buf_add(&stream->unsent, (const char *)data + sent, len - sent);
        stream_await_drain(stream);
    }
    return !stream->failed;
}

size_t stream_unsent(const struct stream *stream)
{
    return stream->unsent.len;
}

void stream_await_drain(struct stream *stream)
{
    ev_io_start(stream->loop, &stream->writer);
}

void stream_end_output(struct stream *stream)
{
    end_tls(stream);
    (void)shutdown(stream->writer.fd, SHUT_WR);
}
