/*
 * What each event does to a target. A row is found by its key and written as an upsert, because
 * changes can come before the snapshot has brought their row.
 */
#pragma once

#include "feed/apply/statement.h"

/* For r, c, u, d and t. It leaves the same row however often it runs, and whatever was there. */
MUST_CHECK bool change_apply(struct target *target, struct statement *statement,
                             struct target_table *table, const struct record *record,
                             struct error *err);

/* Undoes c, u or d, and fails unless the row is as the event left it. */
MUST_CHECK bool change_revert(struct target *target, struct statement *statement,
                              const struct target_table *table, const struct record *record,
                              struct error *err);

/*
 * Adds the columns of a schema event that the table lacks, and refuses changes that it cannot
 * follow. `previous` is the last such event's columns, or NULL. It may forget the target's tables.
 */
MUST_CHECK bool change_follow_schema(struct target *target, struct statement *statement,
                                     const struct record *record, const char *previous,
                                     struct error *err);

/* Notes which columns the source computes. */
void change_note_schema(struct target_table *table, const struct record *record);
