/*
 * A thread that keeps the journal in order while a process runs: it provisions ROWCAST_JOURNAL,
 * follows schema changes and enforces retention. It logs its own failures and tries again.
 */
#pragma once

#include "base/settings.h"

struct journal_keeper;

struct journal_keeper *journal_keeper_start(const struct settings *settings);

/* True once the configured tables are journaled, or it has logged why they cannot be. */
bool journal_keeper_is_ready(const struct journal_keeper *keeper);

/* Accepts NULL. Takes a second at most. */
void journal_keeper_stop(struct journal_keeper *keeper);
