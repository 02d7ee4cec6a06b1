/* Listening sockets for one address: one for each IP address that its host name has. */
#pragma once

#include "base/error.h"

#include <ev.h>
#include <sys/socket.h>

struct listener;

/* Takes `fd`, which is non-blocking. */
typedef void listener_accepted_fn(void *context, int fd, const struct sockaddr_storage *peer);

/* `setting` names the address in errors. */
MUST_CHECK struct listener *listener_open(struct ev_loop *loop, const char *address,
                                          const char *setting, listener_accepted_fn *on_accepted,
                                          void *context, struct error *err);
void listener_close(struct listener *listener); /* accepts NULL */

/* The address as a URL spells it, with the port that the system chose for port 0. */
const char *listener_name(const struct listener *listener);
