/*
 * What instances tell each other through a tunnel. It does no I/O.
 *
 * A record is its length, its type and then the fields that the type has. Numbers take eight bytes.
 * A text is its size, then its bytes and a NUL, so a parsed record can point into the input.
 */
#pragma once

#include "channels/broadcast.h"
#include "channels/presence.h"

enum record_type {
    /* The sender has members in `room`, and wants its traffic. `number` is to come back in STATE.
     */
    RECORD_WANT = 1,
    RECORD_UNWANT,
    /* Ends the WANTs that begin a stream. Rooms that it did not repeat are no longer wanted. */
    RECORD_SYNCED,
    /* The sender's `entries` in `room`, all of them. It answers WANT `number`. */
    RECORD_STATE,
    RECORD_TRACK,   /* `entries` are new, or have changed */
    RECORD_UNTRACK, /* entry `number` has gone */
    RECORD_BROADCAST,
    /* The sender may have left broadcasts out: for `room`, or for any room if that is NULL. */
    RECORD_GAP,
    /* The sender stops, and has sent everything. */
    RECORD_GOODBYE,
    RECORD_TYPE_END
};

struct record {
    enum record_type type;
    const char *room; /* its key */
    uint64_t number;
    struct broadcast broadcast;
    struct json_span entries; /* as record_add_entry() writes them, one after another */
};

void record_add(struct buf *out, const struct record *record);

enum record_outcome { RECORD_PARSED, RECORD_INCOMPLETE, RECORD_MALFORMED };

/* Takes one record off the front of `input`, if it is there whole. */
MUST_CHECK enum record_outcome record_take(struct record *record, struct json_span *input);

/* The entry's instance is left out: it is the sender. */
void record_add_entry(struct buf *entries, const struct presence_entry *entry);

/* Takes one entry off the front of `entries`. False if none is left. */
MUST_CHECK bool record_take_entry(struct presence_entry *entry, struct json_span *entries);
