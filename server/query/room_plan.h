/*
 * The live query that says what a user may do in a private room.
 *
 * The policies on realtime.messages decide, as if the user selected or inserted a row of that topic
 * for each extension, `broadcast` and `presence`. Inserting such rows would cost a write and a
 * transaction id. So the query evaluates the policies' own expressions over rows that exist only in
 * it, with the user's role and claims. Its result is one row: a set of enum right, as a number. It
 * is null from a change to the policies until the query is compiled again.
 */
#pragma once

#include "query/plan.h"

enum right {
    READ_BROADCASTS = 1 << 0,
    READ_PRESENCE = 1 << 1,
    WRITE_BROADCASTS = 1 << 2,
    WRITE_PRESENCE = 1 << 3,
    ALL_RIGHTS = (1 << 4) - 1,
};

/* The text to subscribe to, which the caller frees. No client can send it: it is not UTF-8. */
NEVER_NULL char *room_plan_query(const char *topic);

/* The topic, if `text` came from room_plan_query(); else NULL. */
const char *room_plan_topic(const char *text);

/* Fills a plan that has its catalog and role. */
MUST_CHECK bool room_plan_compile(struct plan *plan, const char *topic, struct error *err);
