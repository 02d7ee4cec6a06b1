/*
 * Reads the side table, where triggers leave what they cannot or should not NOTIFY.
 *
 * Each read takes the rows that were committed since the previous read's snapshot, so none is
 * missed or repeated, and every watermark includes one. Polling therefore decides only how soon a
 * row is noticed. An instance polls while it or another has promised writers to (the *lease*,
 * taken when they contend often), and then ever more slowly until the transactions that could
 * have relied on the promise have ended. Where transactions can be prepared it always polls.
 */
#pragma once

#include "cdc/announcement.h"
#include "cdc/snapshot.h"
#include "db/conn.h"

/* A row is pruned no sooner than this after its commit. */
enum { SPILL_KEPT_MS = 15000 };

/* The payload on CHANNEL_MARKS that tells every instance of a lease. */
#define SPILL_LEASE_NEWS "lease"

struct spill_events {
    void (*announced)(void *context, const struct announcement *announcement);
    /* More was committed than one read takes. */
    void (*overflowed)(void *context);
    /* A read ended. Returns true to be shown a later snapshot soon. */
    bool (*snapshot_taken)(void *context, const struct snapshot *snapshot);
};

struct spill;

/* Failures abandon `conn`, which must be closed before the spill is freed. */
struct spill *spill_new(struct ev_loop *loop, struct db_conn *conn,
                        const struct spill_events *events, void *context);
void spill_free(struct spill *spill);

/* These two add to the caller's batch. Send the first every few seconds, or writers stop. */
void spill_send_attendance(struct spill *spill);
void spill_send_read(struct spill *spill);

/* Reads at once, or as soon as the read under way has ended. */
void spill_poll(struct spill *spill);

/* Passes on a trigger's announcement, and acts on what it says of contention and of the table. */
void spill_hear(struct spill *spill, const struct announcement *announcement);

void spill_note_lease(struct spill *spill);

/* `transaction` got its id after the latest read. */
void spill_note_transaction(struct spill *spill, uint64_t transaction);

bool spill_is_two_phase(const struct spill *spill);
