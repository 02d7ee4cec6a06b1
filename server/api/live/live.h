/* /live/v1: one session per socket. docs/protocol.md describes the messages. */
#pragma once

#include "net/socket.h"

/* Its context is a struct services. */
extern const struct socket_protocol live_protocol;
