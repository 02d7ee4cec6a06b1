/* Supabase Realtime's protocol, as far as `postgres_changes` needs it. See docs/supabase.md. */
#pragma once

#include "net/socket.h"

/* Its context is a struct services. */
extern const struct socket_protocol supabase_protocol;
