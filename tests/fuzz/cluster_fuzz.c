/* What another instance sends: a packet as anyone could forge it, and the records in a real one. */
#include "channels/cluster/remote.h"
#include "fuzz.h"

#include <assert.h>

static void on_broadcast(void *context, const struct broadcast *broadcast,
                         struct encodings *encodings)
{
    (void)context, (void)encodings;
    assert(broadcast->event && broadcast->kind < BODY_KIND_COUNT);
    assert(!broadcast->body.at || broadcast->body.at[broadcast->body.len] == '\0');
}

static void on_gap(void *context)
{
    (void)context;
}

static void carry(struct tunnel *from, struct remote *to)
{
    struct buf packet = {0};
    while (tunnel_take_packet(from, &packet, 200)) {
        bool is_authentic = remote_receive(to, packet.data, packet.len);
        assert(is_authentic);
    }
    buf_fini(&packet);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct receiver_events events = {on_broadcast, .gap = on_gap};
    static struct rooms rooms;
    static struct local_instance local = {.rooms = &rooms};
    static struct key_pair their_keys;
    if (!rooms.loop) {
        rooms.loop = ev_loop_new(0);
        key_pair_init(&local.keys);
        key_pair_init(&their_keys);
    }

    struct room *room = rooms_get(&rooms, (struct room_name){"r", false});
    struct receiver receiver = {.events = &events};
    room_tune(room, &receiver, true, false);
    struct remote *remote = remote_new(&local, &their_keys.public_key);
    struct tunnel theirs;
    bool is_keyed = tunnel_init(&theirs, &their_keys, &local.keys.public_key);
    assert(remote && is_keyed);

    struct buf packet = {0};
    buf_add(&packet, data, size);
    bool is_authentic = remote_receive(remote, packet.data, packet.len);
    assert(!is_authentic);

    /* The first packet asks for a stream. */
    if (tunnel_take_packet(&remote->tunnel, &packet, 200))
        tunnel_receive(&theirs, packet.data, packet.len);
    assert(theirs.is_sending);
    buf_add(&theirs.outbox, data, size);
    carry(&theirs, remote);

    buf_fini(&packet);
    tunnel_fini(&theirs);
    remote_free(remote);
    room_remove(room, &receiver);
    room_unref(room);
    return 0;
}
