/* The websocket client behind `watch`, on libwebsockets' own loop. */
#pragma once

#include "base/error.h"
#include "base/json_span.h"

struct watch_socket;

struct watch_socket_events {
    void (*received)(void *context, struct json_span message);
    /* Connecting failed, or the connection has ended. */
    void (*closed)(void *context, const char *why);
    /* Ten times a second. */
    void (*tick)(void *context);
};

/* `greetings`, ended by NULL, are sent on each connection, and must outlive the socket. */
MUST_CHECK struct watch_socket *watch_socket_new(const char *url, const char *const *greetings,
                                                 const struct watch_socket_events *events,
                                                 void *context, struct error *err);
void watch_socket_free(struct watch_socket *socket);

void watch_socket_connect(struct watch_socket *socket);

/* From `received`: ends the connection when the callback returns. */
void watch_socket_hang_up(struct watch_socket *socket);

/* Waits for events, and calls back for them. */
void watch_socket_serve(struct watch_socket *socket);
