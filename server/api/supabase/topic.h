/*
 * A joined topic, which clients call a channel. It may have row changes (topic_changes.h), a room
 * (topic_room.h) or both, under a token of its own.
 *
 * The join is answered only once both parts hear all that happens. From then on the channel
 * delivers every event or fails as a whole, which makes the client join again; it never falls
 * silent.
 *
 * Some clients never repeat a join that was refused. So a join waits for a server that is not live,
 * and a failure that may pass is a `phx_error`, which they do retry.
 */
#pragma once

#include "api/supabase/peer.h"

struct topic *topic_find(const struct peer *peer, const char *name);

/* Answers the join, now or later. Its topic must not be in use. */
void topic_join(struct peer *peer, struct phoenix_message *join, const struct auth_grant *grant);

void topic_identify(struct topic *topic, const struct auth_grant *grant);

/* Obeys a `broadcast` or `presence` message. It postpones one that comes before the join's answer.
 */
void topic_push(struct topic *topic, const struct phoenix_message *push);

/* Whether a message came from this channel, and not from an earlier one on its topic. */
bool topic_is_sender(const struct topic *topic, const struct phoenix_address *address);

/* Each of these ends the channel. None calls the engine. */
void topic_fail(struct topic *topic, const struct error *err);
void topic_close(struct topic *topic); /* with `phx_close`: the client stays away */
void topic_forget(struct topic *topic);

/* Acts on the server's latest status and catalog. It does not call the engine. */
void topics_check(struct peer *peer);

/* Tells every channel why the socket is about to close. */
void topics_warn(struct peer *peer, const struct error *err);

void topics_init(struct peer *peer);
void topics_fini(struct peer *peer);
