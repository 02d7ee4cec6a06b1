/*
 * One other instance, and what this one keeps in step with it. It does no I/O.
 *
 * Each side tells the other which rooms it has members in, and is sent those rooms' broadcasts and
 * presence only. A new stream begins with the sender's whole state, so any loss is mended in the
 * same way: presence becomes right again, and members are told that broadcasts may be missing.
 */
#pragma once

#include "channels/cluster/record.h"
#include "channels/cluster/tunnel.h"
#include "channels/room.h"

/* What all the remotes of one instance share. */
struct local_instance {
    struct key_pair keys;
    uint64_t id;
    struct rooms *rooms;
    bool has_broadcast; /* ever, so that a new stream may follow a loss */
};

struct remote {
    const struct local_instance *local;
    uint64_t id;
    struct tunnel tunnel;

    struct wanted_room *wanted; /* by key */
    uint64_t sync_count;
    uint64_t answered; /* the highest number of a WANT of ours that it has answered */
    bool is_synced;    /* we know all the rooms that it wants */
    bool has_left;

    /* For its owner. */
    bool is_alive;
    ev_tstamp heard_at, listed_at;
    UT_hash_handle hh;
};

/* NULL if `key` is not usable. */
struct remote *remote_new(const struct local_instance *local, const struct public_key *key);
void remote_free(struct remote *remote);

/* Acts on a packet, which it decrypts in place. False unless that is authentic and new. */
bool remote_receive(struct remote *remote, char *packet, size_t len);

/* Queues a record. One about a room's traffic is left out unless the remote wants that room. */
void remote_send(struct remote *remote, const struct record *record);

/* It has fallen silent or left: its users leave presence, and both streams end. */
void remote_drop(struct remote *remote);
