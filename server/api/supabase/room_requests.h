/* What a Supabase client asks of a room: a join's options, and pushes. No I/O. */
#pragma once

#include "api/supabase/phoenix.h"
#include "channels/member.h"

struct room_config {
    struct member_options options;
    bool wants_acks;
    bool wants_ready_notice;
};

/* Its texts last as long as `join`. A topic that lacks the prefix gets the name "". */
MUST_CHECK bool room_config_parse(struct room_config *config, struct phoenix_message *join,
                                  struct error *err);

/* Fails for anything that could make another client throw. Its texts last as long as `push`. */
MUST_CHECK bool room_broadcast_parse(struct broadcast *broadcast,
                                     const struct phoenix_message *push, long max_nesting,
                                     struct error *err);

/* `*state` is a JSON object to track, or has no length for `untrack`. */
MUST_CHECK bool room_presence_parse(struct json_span *state, const struct phoenix_message *push,
                                    struct error *err);
