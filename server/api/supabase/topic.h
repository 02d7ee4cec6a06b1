/*
 * A joined topic, which clients call a channel: one session, with a listener for each binding and
 * table.
 *
 * The join is answered only once every listener hears commits. From then on the channel delivers
 * every event or fails as a whole, which makes the client join again; it never falls silent.
 */
#pragma once

#include "api/supabase/peer.h"

struct topic *topic_find(const struct peer *peer, const char *name);

/* Answers the join, now or later. Its topic must not be in use. */
void topic_join(struct peer *peer, const struct phoenix_message *join,
                const struct auth_grant *grant);

void topic_identify(struct topic *topic, const struct auth_grant *grant);

/* Whether a message came from this channel, and not from an earlier one on its topic. */
bool topic_is_sender(const struct topic *topic, const struct phoenix_address *address);

/* Each of these ends the channel. None calls the engine. */
void topic_fail(struct topic *topic, const struct error *err);
void topic_close(struct topic *topic); /* with `phx_close`: the client stays away */
void topic_forget(struct topic *topic);

/* Fails the channels that the hub's latest status or catalog would leave short of events. */
void topics_check(struct peer *peer);

/* Tells every channel why the socket is about to close. */
void topics_warn(struct peer *peer, const struct error *err);

void topics_init(struct peer *peer);
void topics_fini(struct peer *peer);
