/* What channels.c, member.c and permission.c share. Private to this folder. */
#pragma once

#include "channels/channels.h"
#include "channels/cluster/cluster.h"
#include "channels/store/store.h"

struct channels {
    struct ev_loop *loop;
    const struct settings *settings;
    struct engine *engine;
    bool is_ready;

    struct rooms rooms;
    struct cluster *cluster; /* NULL while channels are off, as is the next */
    struct store *store;

    struct member *announcing; /* those that wait for other instances, or their turn at presence */
    struct permission *freed_permissions;
    uint64_t presence_versions;
};

/* Lets the members go on that need not wait any longer. */
void members_check_announcing(struct channels *channels);
