/* What the settings allow any sender, whether it is a member or not. */
#pragma once

#include "base/settings.h"
#include "channels/broadcast.h"

/* These fail unless the settings allow any room, or such a room. */
MUST_CHECK bool channels_check_on(const struct settings *settings, struct error *err);
MUST_CHECK bool channels_check_room(const struct settings *settings, struct room_name name,
                                    struct error *err);

/* Fails for a broadcast that is over a limit of size. */
MUST_CHECK bool channels_check_size(const struct settings *settings,
                                    const struct broadcast *broadcast, struct error *err);
