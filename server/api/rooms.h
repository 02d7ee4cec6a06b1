/* What both socket protocols do with rooms. */
#pragma once

#include "api/message.h"
#include "channels/member.h"
#include "net/socket.h"

/* The slots of struct encodings. */
enum wire_format { WIRE_PHOENIX_V1, WIRE_PHOENIX_V2, WIRE_LIVE };

/* Sends what has been composed on the socket, followed by `encoding`. */
void rooms_send_encoding(struct socket *socket, struct encoding *encoding);

/* Whether supabase-js would throw, for everyone in the room, on presence under this key. */
bool presence_key_is_harmful(const char *key);

/* Fails for such a key. Accepts NULL. */
MUST_CHECK bool presence_key_check(const char *key, struct error *err);

/* Reads the member `replay` of `object`, {since, limit}, if it has one. */
MUST_CHECK bool replay_parse(struct member_options *options, const json_t *object,
                             struct error *err);
