/* Broadcasts and presence as Supabase's clients get them. No I/O. */
#pragma once

#include "api/supabase/phoenix.h"
#include "channels/broadcast.h"
#include "channels/encoding.h"
#include "channels/presence.h"

/* A whole message, or nothing if this version cannot carry it. `topic` has its prefix. */
void room_encode_broadcast(struct encoding *out, enum phoenix_version version, const char *topic,
                           const struct broadcast *broadcast);

/* Appends the object that holds an event and its payload, as BODY_ENVELOPE has it. */
void room_add_envelope(struct buf *out, const struct broadcast *broadcast);

/* Appends the payload of `presence_state`, or of `presence_diff`. */
void room_add_presence(struct buf *out, const presence_changes *changes, bool is_whole);
