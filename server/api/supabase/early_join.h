/*
 * A join that supabase-js sends before it has looked up its user's token, as it does right after
 * createClient(). It passes a token on only to channels that are joined by then, so if such a join
 * were accepted, the channel would stay anonymous for good. The client repeats a refused join with
 * the token, so an early join is refused once. A repeat that still has none is taken as anonymous.
 */
#pragma once

#include "api/supabase/binding.h"
#include "api/supabase/peer.h"

bool join_is_early(const struct peer *peer, const struct phoenix_message *join);

/* For an early join. Fails if the client is to join once more. `identity` is what it would run as.
 */
MUST_CHECK bool early_join_check(struct peer *peer, const char *topic,
                                 const struct bindings *bindings, bool has_private_room,
                                 const struct identity *identity, struct error *err);
