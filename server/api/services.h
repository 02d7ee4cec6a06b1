/* What the handlers of requests and sockets work with. All of it outlives them. */
#pragma once

#include "api/auth/auth.h"
#include "channels/channels.h"
#include "feed/source/journal/journal.h"
#include "realtime/engine.h"

struct services {
    struct ev_loop *loop;
    const struct settings *settings;
    struct auth *auth;
    struct db_pool *pool;
    struct engine *engine;
    struct channels *channels;
    struct journal_maintenance *journal_maintenance;
};
