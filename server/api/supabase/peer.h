/* One Supabase client's socket: what its channels share, and the messages that they send on it. */
#pragma once

#include "api/client_user.h"
#include "api/services.h"
#include "api/socket_token.h"
#include "api/supabase/phoenix.h"
#include "base/vec.h"

struct peer {
    const struct services *services;
    struct socket *socket;
    struct socket_token_wait token_wait;
    struct user *user; /* of its latest token, or else its address */
    enum phoenix_version version;
    char *api_key; /* may be NULL */

    struct topic *topics;              /* by name */
    struct topic *ended;               /* to be freed once the engine is off the stack */
    ev_idle deferred;                  /* never started, only fed */
    const struct topic *postponed_for; /* a push waits for the answer to this one's join */
    bool may_resume;
    VEC(uint64_t) failed_topics; /* hashes of the names that the client has yet to join again */
    ev_timer rejoin_deadline;
    size_t room_count;
    long listener_count;
    size_t filter_bytes;
    long last_binding_id;
    VEC(uint64_t) early_topics; /* hashes of the names whose early join was refused */
};

/* Put the payload, a JSON object with no name, between the two calls. */
NEVER_NULL struct buf *peer_begin(struct peer *peer, const struct phoenix_address *address,
                                  const char *event);
void peer_send(struct peer *peer, struct buf *out);

/* `response` is a JSON object. */
void peer_reply_ok(struct peer *peer, const struct phoenix_address *address, const char *response);
void peer_reply_error(struct peer *peer, const struct phoenix_address *address,
                      const struct error *err);

/*
 * `system` messages, which reach the application's `on('system', …)`. Some clients join again after
 * an error, so it is only for a channel that ends.
 */
void peer_tell_ok(struct peer *peer, const struct phoenix_address *address, const char *extension,
                  const char *message);
void peer_tell_warning(struct peer *peer, const struct phoenix_address *address,
                       const struct error *err);
void peer_tell_error(struct peer *peer, const struct phoenix_address *address,
                     const struct error *err);

/* `phx_error`, on which the client reports CHANNEL_ERROR and joins again. */
void peer_send_channel_error(struct peer *peer, const struct phoenix_address *address,
                             const struct error *err);
