#include "realtime/agenda.h"

#include "base/clock.h"
#include "base/mem.h"

#include <assert.h>

enum { TURN_US = 8000, SOCKET_WRITE_US = 10 };

static void on_next_turn(struct ev_loop *loop, ev_timer *timer, int revents)
{
    (void)loop, (void)revents;
    agenda_wake(CONTAINER_OF(timer, struct agenda, next_turn));
}

void agenda_init(struct agenda *agenda, struct ev_loop *loop,
                 void (*on_wake)(struct ev_loop *loop, ev_idle *wake, int revents))
{
    *agenda = (struct agenda){.loop = loop, .round_is_wanted = true};
    ev_idle_init(&agenda->wake, on_wake);
    ev_timer_init(&agenda->next_turn, on_next_turn, 0, 0);
}

void agenda_stop(struct agenda *agenda)
{
    agenda->stopped = true;
    ev_timer_stop(agenda->loop, &agenda->next_turn);
    ev_clear_pending(agenda->loop, &agenda->wake);
}

void agenda_wake(struct agenda *agenda)
{
    if (!agenda->stopped)
        ev_feed_event(agenda->loop, &agenda->wake, EV_CUSTOM);
}

void agenda_want_round(struct agenda *agenda)
{
    if (!agenda->round_is_wanted)
        agenda_wake(agenda);
    agenda->round_is_wanted = true;
}

void agenda_note_capture(struct agenda *agenda, bool is_live)
{
    agenda->capture_is_live = is_live;
    agenda_wake(agenda);
}

/* A change also cuts short the wait before a round that only clients have asked for. */
void agenda_note_changes(struct agenda *agenda, bool are_watched)
{
    agenda->changes_ignored |= !are_watched;
    if (are_watched && !agenda->changes_wait) {
        agenda->changes_wait = agenda->round_is_wanted = true;
        agenda_wake(agenda);
    }
}

uint64_t agenda_start_round(struct agenda *agenda)
{
    assert(!agenda->round_is_running);
    agenda->round_is_running = true;
    agenda->round_is_wanted = agenda->changes_wait = agenda->changes_ignored = false;
    return ++agenda->rounds_started;
}

void agenda_end_round(struct agenda *agenda, bool succeeded)
{
    agenda->round_is_running = false;
    if (succeeded)
        agenda->rounds_finished = agenda->rounds_started;
    else
        agenda->round_is_wanted = true;
    agenda_wake(agenda);
}

uint64_t agenda_want_schema_check(struct agenda *agenda)
{
    agenda->schema_checks_wanted = agenda->schema_checks_done + 1 + agenda->checking_schema;
    agenda_wake(agenda);
    return agenda->schema_checks_wanted;
}

bool agenda_start_schema_check(struct agenda *agenda)
{
    if (agenda->checking_schema || agenda->schema_checks_wanted <= agenda->schema_checks_done)
        return false;
    agenda->checking_schema = true;
    return true;
}

void agenda_end_schema_check(struct agenda *agenda)
{
    agenda->schema_checks_done++;
    agenda->checking_schema = false;
    agenda->round_is_wanted = true;
    agenda_wake(agenda);
}

bool agenda_has_time(struct agenda *agenda)
{
    int64_t now_us = clock_us();
    if (agenda->turn != ev_iteration(agenda->loop)) {
        agenda->turn = ev_iteration(agenda->loop);
        agenda->turn_ends_us = now_us + TURN_US;
    }
    if (now_us < agenda->turn_ends_us || agenda->stopped)
        return true;

    ev_timer_start(agenda->loop, &agenda->next_turn);
    return false;
}

void agenda_count_write(struct agenda *agenda)
{
    agenda->turn_ends_us -= SOCKET_WRITE_US;
}
