/*
 * What the engine has been asked to do, and how far it has come. The engine's parts never call it:
 * they note a wish here, and it acts later in the same turn of the loop.
 *
 * The agenda also rations each turn. Work that grows with the number of keys, views or sockets asks
 * agenda_has_time() between items, and goes on in the next turn if the answer is no.
 */
#pragma once

#include <ev.h>
#include <stdbool.h>
#include <stdint.h>

/* Read it freely, but change it only through the functions below. */
struct agenda {
    struct ev_loop *loop;
    bool stopped;
    bool capture_is_live; /* no round can run without it */

    /* Rounds are numbered from 1. One that fails starts, but never finishes. */
    uint64_t rounds_started, rounds_finished;
    bool round_is_wanted, round_is_running;
    bool changes_wait;    /* capture has some that concern a query in use */
    bool changes_ignored; /* it has some that concerned none when they came */

    uint64_t schema_checks_done, schema_checks_wanted;
    bool checking_schema;

    ev_idle wake; /* never started, only fed */
    ev_timer next_turn;
    unsigned turn;
    int64_t turn_ends_us;
};

void agenda_init(struct agenda *agenda, struct ev_loop *loop,
                 void (*on_wake)(struct ev_loop *loop, ev_idle *wake, int revents));

/* Nothing wakes the engine after this, and there is always time. */
void agenda_stop(struct agenda *agenda);

/* Has the engine look at its parts soon, outside the caller's frame. */
void agenda_wake(struct agenda *agenda);

void agenda_want_round(struct agenda *agenda);
void agenda_note_capture(struct agenda *agenda, bool is_live);
void agenda_note_changes(struct agenda *agenda, bool are_watched);
uint64_t agenda_start_round(struct agenda *agenda);
void agenda_end_round(struct agenda *agenda, bool succeeded);

/* Returns the value that `schema_checks_done` reaches after a check that starts from now on. */
uint64_t agenda_want_schema_check(struct agenda *agenda);

/* True if one is wanted and none is under way. The caller then starts it. */
bool agenda_start_schema_check(struct agenda *agenda);
void agenda_end_schema_check(struct agenda *agenda);

/* Whether this turn has time for one more item. If not, the engine is woken in the next. */
bool agenda_has_time(struct agenda *agenda);

/* Sets time aside for writing to one more socket, which happens at the end of the turn. */
void agenda_count_write(struct agenda *agenda);
