#include "channels/channels.h"

#include "base/metrics.h"

#include <assert.h>

enum { BURSTS_PER_QUEUE = 4 };

struct channels {
    bool is_ready;
    struct rooms rooms;
    struct cluster *cluster; /* NULL while channels are off, as is the next */
    struct store *store;
    struct permissions permissions;
    struct members members;
};

static void on_cluster_progress(void *members)
{
    members_check_announcing(members);
}

struct channels *channels_new(struct ev_loop *loop, const struct settings *settings,
                              struct engine *engine, struct error *err)
{
    struct channels *channels = mem_alloc(sizeof *channels);
    *channels = (struct channels){.rooms.loop = loop, .members.settings = settings};
    channels->rooms.burst_bytes = (size_t)settings->max_total_queue_bytes / BURSTS_PER_QUEUE + 1;
    channels->is_ready = settings->channels == CHANNELS_OFF;
    if (settings->channels == CHANNELS_OFF)
        return channels;

    channels->cluster =
        cluster_new(&channels->rooms, settings, on_cluster_progress, &channels->members, err);
    if (!channels->cluster) {
        free(channels);
        return NULL;
    }
    channels->store = store_new(&channels->rooms, settings);

    channels->permissions = (struct permissions){loop, engine, .store = channels->store};
    channels->members = (struct members){settings, &channels->rooms, channels->cluster,
                                         channels->store, .permissions = &channels->permissions};
    return channels;
}

void channels_free(struct channels *channels)
{
    if (!channels)
        return;
    assert(!channels->rooms.by_key);
    permissions_collect(&channels->permissions);
    if (channels->cluster) {
        store_free(channels->store);
        cluster_leave(channels->cluster);
        cluster_free(channels->cluster);
    }
    free(channels);
}

bool channels_are_ready(struct channels *channels)
{
    if (!channels->is_ready)
        channels->is_ready = store_is_ready(channels->store) && cluster_is_ready(channels->cluster);
    return channels->is_ready;
}

struct members *channels_members(struct channels *channels)
{
    return &channels->members;
}

struct permissions *channels_permissions(struct channels *channels)
{
    return &channels->permissions;
}

void channels_send(struct channels *channels, struct room_name name,
                   const struct broadcast *broadcast)
{
    struct room_key key;
    struct room *room = rooms_find(&channels->rooms, room_key_of(&key, name));
    metric_add(METRIC_BROADCASTS, 1);
    if (room)
        room_broadcast(room, broadcast, NULL);
    cluster_broadcast(channels->cluster, key.text, broadcast);
}
