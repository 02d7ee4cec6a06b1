/* Presence, and two instances' rooms over a link that loses, repeats and forges packets. */
#include "base/wire.h"
#include "channels/cluster/remote.h"
#include "channels/rate.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

static const struct room_name lobby = {"lobby", false};

/* Presence */

static void put(struct presence *presence, uint64_t instance, uint64_t number, uint64_t version)
{
    presence_put(presence,
                 &(struct presence_entry){{instance, number}, version, "key", NULL, "{}"});
}

/* Writes "BEFORE>AFTER@INDEX " for each change, with versions, and 0 for none. */
static void describe(void *text, const presence_changes *diff)
{
    VEC_EACH (change, diff)
        buf_printf(text, "%d>%d@%zu ", change->before ? (int)change->before->version : 0,
                   change->after ? (int)change->after->version : 0, change->index);
}

static void assert_diff_within(struct presence *presence, size_t max_bytes, const char *expected)
{
    struct buf text = {0};
    presence_commit(presence, max_bytes, describe, &text);
    assert_string_equal(buf_str(&text), expected);
    buf_fini(&text);
}

static void assert_diff(struct presence *presence, const char *expected)
{
    assert_diff_within(presence, SIZE_MAX, expected);
}

static void changes_gather_into_one_diff(void **state)
{
    (void)state;
    struct presence presence = {0};
    put(&presence, 1, 1, 1);
    put(&presence, 1, 2, 2);
    put(&presence, 1, 1, 3);
    put(&presence, 1, 4, 4);
    presence_remove(&presence, (struct presence_id){1, 4});
    assert_diff(&presence, "0>3@0 0>2@1 ");

    presence_remove(&presence, (struct presence_id){1, 1});
    put(&presence, 1, 2, 5);
    assert_diff(&presence, "3>0@0 2>5@0 ");
    assert_int_equal(presence.count, 1);
    presence_fini(&presence);
    assert_int_equal(presence.bytes, 0);
}

static void a_whole_state_changes_only_what_differs(void **state)
{
    (void)state;
    struct presence presence = {0};
    put(&presence, 1, 1, 1);
    put(&presence, 2, 1, 2);
    put(&presence, 2, 3, 3);
    assert_diff(&presence, "0>1@0 0>2@1 0>3@2 ");

    presence_remove_instance(&presence, 2);
    put(&presence, 2, 3, 3);
    assert_diff(&presence, "2>0@1 ");
    presence_fini(&presence);
}

static void a_small_diff_takes_removals_and_the_oldest_change(void **state)
{
    (void)state;
    struct presence presence = {0};
    put(&presence, 1, 1, 1);
    put(&presence, 1, 2, 2);
    assert_diff(&presence, "0>1@0 0>2@1 ");

    put(&presence, 1, 3, 3);
    put(&presence, 1, 2, 4);
    presence_remove(&presence, (struct presence_id){1, 1});
    assert_diff_within(&presence, 0, "1>0@0 0>3@1 ");
    put(&presence, 1, 3, 5);
    assert_diff_within(&presence, 0, "2>4@0 ");
    assert_diff_within(&presence, 0, "3>5@1 ");
    assert_null(presence.changed);
    presence_fini(&presence);
}

static void a_rate_allows_a_burst_and_then_its_pace(void **state)
{
    (void)state;
    struct settings settings = {.max_broadcast_rate = 10};
    struct rate rate = {0};
    struct error err;
    int burst = 0, later = 0;
    while (rate_take(&rate, &settings, 100, 5, &err))
        burst++;
    while (rate_take(&rate, &settings, 100, 6, &err))
        later++;
    assert_int_equal(burst, 40);
    assert_int_equal(later, 10);
    assert_int_equal(err.code, ERR_RATE_LIMITED);
}

/* Two instances */

struct instance {
    struct rooms rooms;
    struct local_instance local;
    struct remote *remote;
    struct room *room;
    struct receiver receiver;

    uint64_t sent, heard; /* broadcasts carry their number */
    bool skipped;         /* one, and no gap has been announced since */
    int gaps;
};

static void on_broadcast(void *context, const struct broadcast *broadcast,
                         struct encodings *encodings)
{
    (void)encodings;
    struct instance *instance = context;
    uint64_t number = wire_u64(broadcast->body.at);
    assert_true(number > instance->heard);
    instance->skipped |= number > instance->heard + 1 && !instance->gaps;
    instance->heard = number;
    instance->gaps = 0;
}

static void on_gap(void *context)
{
    struct instance *instance = context;
    instance->gaps++;
    instance->skipped = false;
}

static void instance_init(struct instance *instance)
{
    static const struct receiver_events events = {on_broadcast, .gap = on_gap};
    *instance = (struct instance){.rooms.loop = ev_loop_new(0),
                                  .local.rooms = &instance->rooms,
                                  .receiver = {&events, .context = instance}};
    key_pair_init(&instance->local.keys);
    instance->local.id = public_key_instance(&instance->local.keys.public_key);
    instance->room = rooms_get(&instance->rooms, lobby);
    instance->room->announcement = 1;
    room_tune(instance->room, &instance->receiver, true, false);
}

static int set_up(void **state)
{
    struct instance *pair = *state = mem_alloc(2 * sizeof *pair);
    instance_init(&pair[0]);
    instance_init(&pair[1]);
    pair[0].remote = remote_new(&pair[0].local, &pair[1].local.keys.public_key);
    pair[1].remote = remote_new(&pair[1].local, &pair[0].local.keys.public_key);
    return 0;
}

static int tear_down(void **state)
{
    struct instance *pair = *state;
    for (struct instance *instance = pair; instance < pair + 2; instance++) {
        remote_free(instance->remote);
        room_remove(instance->room, &instance->receiver);
        room_unref(instance->room);
        key_pair_fini(&instance->local.keys);
        ev_loop_destroy(instance->rooms.loop);
    }
    free(pair);
    return 0;
}

static void send_broadcast(struct instance *from, size_t padding)
{
    struct buf body = {0};
    wire_add_u64(&body, ++from->sent);
    memset(buf_reserve(&body, padding), 'x', padding);

    from->local.has_broadcast = true;
    struct broadcast broadcast = {"e", BODY_BYTES, .body = {body.data, body.len + padding}};
    remote_send(from->remote,
                &(struct record){RECORD_BROADCAST, from->room->key, .broadcast = broadcast});
    buf_fini(&body);
}

static void change_presence(struct instance *instance, uint64_t number, uint64_t version)
{
    struct presence_entry entry = {{instance->local.id, number}, version, "key", "sub", "{}"};
    struct buf entries = {0};
    record_add_entry(&entries, &entry);
    bool leaves = version % 3 == 0;
    if (leaves)
        presence_remove(&instance->room->presence, entry.id);
    else
        presence_put(&instance->room->presence, &entry);

    remote_send(instance->remote,
                leaves ? &(struct record){RECORD_UNTRACK, instance->room->key, .number = number}
                       : &(struct record){RECORD_TRACK, instance->room->key,
                                          .entries = {entries.data, entries.len}});
    buf_fini(&entries);
}

enum fate { DELIVERED, LOST, REPEATED, FORGED };

/* False if there was no packet. */
static bool carry(struct instance *from, struct instance *to, size_t max_bytes, enum fate fate)
{
    struct buf packet = {0}, copy = {0};
    bool has_packet = tunnel_take_packet(&from->remote->tunnel, &packet, max_bytes);
    buf_add(&copy, packet.data, packet.len);
    if (has_packet && fate == FORGED) {
        copy.data[copy.len / 2] ^= 1;
        assert_false(remote_receive(to->remote, copy.data, copy.len));
    }
    if (has_packet && fate != LOST)
        assert_true(remote_receive(to->remote, packet.data, packet.len));
    if (has_packet && fate == REPEATED)
        assert_false(remote_receive(to->remote, copy.data, copy.len));

    buf_fini(&packet);
    buf_fini(&copy);
    return has_packet;
}

static void settle(struct instance *pair)
{
    tunnel_heartbeat(&pair[0].remote->tunnel);
    tunnel_heartbeat(&pair[1].remote->tunnel);
    for (bool moved = true; moved;) {
        moved = carry(&pair[0], &pair[1], 60000, DELIVERED);
        moved |= carry(&pair[1], &pair[0], 60000, DELIVERED);
    }
}

enum { ENTRIES = 5 };

static void assert_in_step(const struct instance *from, struct instance *to)
{
    for (uint64_t number = 0; number < ENTRIES; number++) {
        struct presence_id id = {from->local.id, number};
        const struct presence_entry *own = presence_find(&from->room->presence, id);
        const struct presence_entry *copy = presence_find(&to->room->presence, id);
        assert_int_equal(own ? own->version : 0, copy ? copy->version : 0);
    }
    assert_false(to->skipped);
    assert_true(to->heard == from->sent || to->gaps);
    assert_int_equal(to->remote->answered, 1);
}

/* The same numbers in every run. */
static int next_number(unsigned *seed)
{
    *seed = *seed * 1103515245 + 12345;
    return (int)(*seed >> 16);
}

static void losses_are_mended_or_announced(void **state)
{
    struct instance *pair = *state;
    unsigned seed = 1;
    for (uint64_t step = 1; step <= 20000; step++) {
        int side = next_number(&seed) % 2, action = next_number(&seed) % 100;
        struct instance *from = &pair[side];
        if (action < 15)
            send_broadcast(from, (size_t)next_number(&seed) % 300);
        else if (action < 30)
            change_presence(from, (uint64_t)next_number(&seed) % ENTRIES, step);
        else if (action < 31)
            remote_drop(from->remote);
        else if (action < 33)
            tunnel_heartbeat(&from->remote->tunnel);
        else
            carry(from, &pair[!side], 200, action < 45 ? (enum fate)(action % 4) : DELIVERED);

        if (step % 200 == 0) {
            settle(pair);
            assert_in_step(&pair[0], &pair[1]);
            assert_in_step(&pair[1], &pair[0]);
        }
    }
    assert_true(pair[0].heard > 1000);
}

static void a_backlog_is_bounded_and_announced_once(void **state)
{
    struct instance *pair = *state;
    settle(pair);
    for (int i = 0; i < 40; i++)
        send_broadcast(&pair[0], 1 << 20);
    assert_true(tunnel_unsent_bytes(&pair[0].remote->tunnel) < 20 << 20);

    settle(pair);
    assert_int_equal(pair[1].heard, 16);
    assert_int_equal(pair[1].gaps, 1);
}

static void a_packet_opens_only_for_its_receiver(void **state)
{
    struct instance *pair = *state;
    struct buf packet = {0};
    assert_true(tunnel_take_packet(&pair[0].remote->tunnel, &packet, 200));
    assert_false(remote_receive(pair[0].remote, packet.data, packet.len));
    assert_null(remote_new(&pair[0].local, &(struct public_key){{0}}));
    buf_fini(&packet);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(changes_gather_into_one_diff),
        cmocka_unit_test(a_whole_state_changes_only_what_differs),
        cmocka_unit_test(a_small_diff_takes_removals_and_the_oldest_change),
        cmocka_unit_test(a_rate_allows_a_burst_and_then_its_pace),
        cmocka_unit_test_setup_teardown(losses_are_mended_or_announced, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_backlog_is_bounded_and_announced_once, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_packet_opens_only_for_its_receiver, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
