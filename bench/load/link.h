/* Loopback sockets on one epoll set, with as little websocket framing as a client can get by on. */
#pragma once

#include "base/buf.h"
#include "base/json_span.h"

/* Embedded in whatever owns a descriptor. */
struct watch {
    void (*on_readable)(struct watch *watch);
};

void watch_start(int poller, int fd, struct watch *watch);

/* Waits for descriptors, and calls the watches of those that are ready. */
void watch_poll(int poller, int timeout_ms);

struct link {
    struct watch watch;
    int fd;
    struct buf input;
    size_t taken; /* the start of `input` that has been handled */
    struct buf fragments;
};

/* Set `watch` first. */
void link_open(struct link *link, int poller, int port);
void link_write(struct link *link, const char *data, size_t len);

/* Reads once. False when the server has closed the connection. */
bool link_fill(struct link *link);

/* An HTTP response's head, up to its blank line. False until all of it has come. */
bool link_take_head(struct link *link, struct json_span *head);

void link_send_message(struct link *link, const char *text);

/* The next whole text message, valid until the next call. Answers pings on the way. */
bool link_take_message(struct link *link, struct json_span *message);
