/*
 * Broadcast and presence. Protocols join rooms through member.h, and send to them from outside
 * here.
 *
 *   member.h       one client in one room: joining, sending, tracking, and the limits on those
 *   permission.h   what the policies allow it, kept right by the engine
 *   store/         messages from SQL, and their replay
 *   cluster/       the same rooms on other instances
 *   room.h         fan-out to this instance's members; presence.h holds who is there
 *
 * A broadcast arrives at most once, and in order for each sender. Where one may have been lost,
 * the members concerned are told.
 */
#pragma once

#include "base/settings.h"
#include "channels/broadcast.h"
#include "db/identity.h"
#include "realtime/engine.h"

struct channels;

/* Touches the database only once the loop runs, and not at all with ROWCAST_CHANNELS=off. */
MUST_CHECK struct channels *channels_new(struct ev_loop *loop, const struct settings *settings,
                                         struct engine *engine, struct error *err);

/*
 * Call it once every member has left, and before the engine stops. It runs the loop for a moment.
 * Accepts NULL.
 */
void channels_free(struct channels *channels);

/* Whether it has met the other instances, and follows messages from SQL. It then stays true. */
bool channels_are_ready(struct channels *channels);

/* These fail unless the settings allow any room, or such a room. */
MUST_CHECK bool channels_check_on(const struct channels *channels, struct error *err);
MUST_CHECK bool channels_check_room(const struct channels *channels, struct room_name name,
                                    struct error *err);

/* Fails for a broadcast that is over a limit of size. */
MUST_CHECK bool channels_check_size(const struct channels *channels,
                                    const struct broadcast *broadcast, struct error *err);

/* Sends for someone who is no member. The caller has made both checks, and that of the permission.
 */
void channels_send(struct channels *channels, struct room_name name,
                   const struct broadcast *broadcast);

/* The `sub` claim, which the caller frees. NULL unless that is a text. */
char *channels_sub_of(const struct identity *identity);
