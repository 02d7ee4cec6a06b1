#include "api/supabase/rejoin.h"

#include "base/hash.h"

/* Python's client takes the longest, with four seconds. */
static const double REJOIN_SECONDS = 6;

static void on_deadline(struct ev_loop *loop, ev_timer *deadline, int events)
{
    (void)loop, (void)events;
    socket_restart(CONTAINER_OF(deadline, struct peer, rejoin_deadline)->socket,
                   "a channel has to be joined again");
}

void rejoin_init(struct peer *peer)
{
    ev_init(&peer->rejoin_deadline, on_deadline);
}

void rejoin_fini(struct peer *peer)
{
    ev_timer_stop(peer->services->loop, &peer->rejoin_deadline);
    VEC_FINI(&peer->failed_topics);
}

void rejoin_expect(struct peer *peer, const char *topic)
{
    if (!peer->failed_topics.count) {
        ev_timer_set(&peer->rejoin_deadline, REJOIN_SECONDS, 0);
        ev_timer_start(peer->services->loop, &peer->rejoin_deadline);
    }
    VEC_PUSH(&peer->failed_topics, hash_str(topic));
}

void rejoin_note_answer(struct peer *peer, const char *topic)
{
    uint64_t hash = hash_str(topic);
    VEC_EACH (failed, &peer->failed_topics)
        if (*failed == hash)
            *failed = peer->failed_topics.items[--peer->failed_topics.count];

    if (!peer->failed_topics.count)
        ev_timer_stop(peer->services->loop, &peer->rejoin_deadline);
}
