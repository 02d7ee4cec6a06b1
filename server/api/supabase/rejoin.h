/*
 * Most clients join a channel again after `phx_error`. Swift's does so only on a new socket. So if
 * a client lets some seconds pass without joining or leaving, its socket is closed with code 1012.
 */
#pragma once

#include "api/supabase/peer.h"

void rejoin_init(struct peer *peer);
void rejoin_fini(struct peer *peer);

/* A channel that was joined has been sent `phx_error`. */
void rejoin_expect(struct peer *peer, const char *topic);

/* The client has joined or left `topic`. */
void rejoin_note_answer(struct peer *peer, const char *topic);
