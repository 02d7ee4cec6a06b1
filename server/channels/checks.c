#include "channels/checks.h"

#include <string.h>

bool channels_check_on(const struct settings *settings, struct error *err)
{
    return settings->channels != CHANNELS_OFF ||
           error_set(err, ERR_UNSUPPORTED, "set ROWCAST_CHANNELS to private or all",
                     "broadcast and presence are not supported while channels are off");
}

bool channels_check_room(const struct settings *settings, struct room_name name, struct error *err)
{
    if (!channels_check_on(settings, err))
        return false;
    if (settings->channels == CHANNELS_PRIVATE && !name.is_private)
        return error_set(err, ERR_PERMISSION_DENIED,
                         "make the channel private, or set ROWCAST_CHANNELS=all",
                         "this server has private rooms only");
    return (*name.topic && strlen(name.topic) <= MAX_TOPIC_BYTES) ||
           error_set(err, ERR_BAD_MESSAGE, NULL, "a room's name must have 1 to %d bytes",
                     MAX_TOPIC_BYTES);
}

bool channels_check_size(const struct settings *settings, const struct broadcast *broadcast,
                         struct error *err)
{
    if (strlen(broadcast->event) > MAX_EVENT_BYTES ||
        (broadcast->id && strlen(broadcast->id) > MAX_EVENT_BYTES))
        return error_set(err, ERR_MESSAGE_TOO_LARGE, "put the data in the payload",
                         "an event's name or id may have at most %d bytes", MAX_EVENT_BYTES);
    return broadcast->body.len <= (size_t)settings->max_broadcast_bytes ||
           error_set(err, ERR_MESSAGE_TOO_LARGE, "send less, or raise ROWCAST_MAX_BROADCAST_BYTES",
                     "a broadcast may have at most %ld bytes", settings->max_broadcast_bytes);
}
