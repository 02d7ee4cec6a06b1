#include "base/metrics.h"
#include "channels/permission.h"
#include "channels/state.h"

#include <assert.h>

enum { BURSTS_PER_QUEUE = 4 };

static void on_cluster_progress(void *channels)
{
    members_check_announcing(channels);
}

struct channels *channels_new(struct ev_loop *loop, const struct settings *settings,
                              struct engine *engine, struct error *err)
{
    struct channels *channels = mem_alloc(sizeof *channels);
    *channels = (struct channels){loop, settings, engine, .rooms.loop = loop};
    channels->rooms.burst_bytes = (size_t)settings->max_total_queue_bytes / BURSTS_PER_QUEUE + 1;
    channels->is_ready = settings->channels == CHANNELS_OFF;
    if (settings->channels == CHANNELS_OFF)
        return channels;

    channels->cluster = cluster_new(&channels->rooms, settings, on_cluster_progress, channels, err);
    if (!channels->cluster) {
        free(channels);
        return NULL;
    }
    channels->store = store_new(&channels->rooms, settings);
    return channels;
}

void channels_free(struct channels *channels)
{
    if (!channels)
        return;
    assert(!channels->rooms.by_key);
    permissions_collect(channels);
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

bool channels_check_on(const struct channels *channels, struct error *err)
{
    return channels->settings->channels != CHANNELS_OFF ||
           error_set(err, ERR_UNSUPPORTED, "set ROWCAST_CHANNELS to private or all",
                     "broadcast and presence are not supported while channels are off");
}

bool channels_check_room(const struct channels *channels, struct room_name name, struct error *err)
{
    if (!channels_check_on(channels, err))
        return false;
    if (channels->settings->channels == CHANNELS_PRIVATE && !name.is_private)
        return error_set(err, ERR_PERMISSION_DENIED,
                         "make the channel private, or set ROWCAST_CHANNELS=all",
                         "this server has private rooms only");
    return (*name.topic && strlen(name.topic) <= MAX_TOPIC_BYTES) ||
           error_set(err, ERR_BAD_MESSAGE, NULL, "a room's name must have 1 to %d bytes",
                     MAX_TOPIC_BYTES);
}

bool channels_check_size(const struct channels *channels, const struct broadcast *broadcast,
                         struct error *err)
{
    if (strlen(broadcast->event) > MAX_EVENT_BYTES ||
        (broadcast->id && strlen(broadcast->id) > MAX_EVENT_BYTES))
        return error_set(err, ERR_MESSAGE_TOO_LARGE, "put the data in the payload",
                         "an event's name or id may have at most %d bytes", MAX_EVENT_BYTES);
    return broadcast->body.len <= (size_t)channels->settings->max_broadcast_bytes ||
           error_set(err, ERR_MESSAGE_TOO_LARGE, "send less, or raise ROWCAST_MAX_BROADCAST_BYTES",
                     "a broadcast may have at most %ld bytes",
                     channels->settings->max_broadcast_bytes);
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

char *channels_sub_of(const struct identity *identity)
{
    struct buf sub = {0};
    if (json_span_decode(&sub, json_span_member(json_span_of(identity->claims), "sub")))
        return buf_take(&sub);
    buf_fini(&sub);
    return NULL;
}
