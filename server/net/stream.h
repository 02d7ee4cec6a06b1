/*
 * A non-blocking byte stream on the event loop: a socket, with or without TLS.
 *
 * A write is always taken whole. What the kernel has no room for waits here, so the owner writes a
 * bounded amount, and writes more when it is told that the stream has drained. An idle stream holds
 * no buffer. The TLS handshake happens during the first reads.
 *
 * A handshake takes a millisecond or more, and after a restart all clients come at once. So the
 * handshakes of one context share a budget for each turn of the loop, and the rest wait for the
 * next.
 */
#pragma once

#include "base/error.h"

#include <ev.h>
#include <sys/types.h>

/* A read needs room for a whole TLS record, because the loop cannot see what OpenSSL holds back. */
enum { STREAM_MIN_READ_BYTES = 16 * 1024, STREAM_ENDED = -1 };

struct stream;
struct tls_context;

/* Both come straight from the loop, and may free the stream. */
struct stream_events {
    void (*readable)(void *owner);
    /* Nothing waits any more: it has been sent, or the stream has failed. */
    void (*drained)(void *owner);
};

/* Loads a PEM certificate chain and its key. The result must outlive its streams. */
MUST_CHECK struct tls_context *tls_context_new(const char *cert_path, const char *key_path,
                                               struct error *err);
void tls_context_free(struct tls_context *tls); /* accepts NULL */

/* Takes `fd`, which is non-blocking. `tls` may be NULL. Give the stream an owner next. */
NEVER_NULL struct stream *stream_new(struct ev_loop *loop, int fd, struct tls_context *tls);

/* Closes the socket, and drops what waits. Accepts NULL. */
void stream_free(struct stream *stream);

/* Frees a stream without TLS, and hands its socket to the caller. */
MUST_CHECK int stream_release(struct stream *stream);

/* Also starts reading. */
void stream_set_owner(struct stream *stream, const struct stream_events *events, void *owner);
void stream_set_reading(struct stream *stream, bool reading);
bool stream_has_tls(const struct stream *stream);

/* Returns the count of bytes, which is 0 if there are none yet, or STREAM_ENDED. */
MUST_CHECK ssize_t stream_read(struct stream *stream, char *into, size_t room);

/* False if the stream has failed. If some bytes have to wait, `drained` follows. */
MUST_CHECK bool stream_write(struct stream *stream, const void *data, size_t len);
size_t stream_unsent(const struct stream *stream);

/* Asks for `drained` even if nothing waits. It comes in a later turn of the loop. */
void stream_await_drain(struct stream *stream);

/* Tells the other end that nothing more will be written. Reading goes on. */
void stream_end_output(struct stream *stream);
