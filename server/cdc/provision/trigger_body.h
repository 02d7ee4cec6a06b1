/* Fills in sql/trigger.sql, the body of a trigger function. */
#pragma once

#include "base/buf.h"
#include "schema/catalog.h"

struct trigger_shape {
    const struct table *keyed_by; /* the table whose primary key, if any, is announced */
    bool keys_are_public;         /* they may go on the channel, which every login can hear */
    bool per_row;
};

void trigger_body_write(struct buf *body, const struct trigger_shape *shape);

/*
 * Appends a row trigger's WHEN clause, which counts the transaction's rows in the setting
 * `counter`. PostgreSQL queues a call in memory for each row that it lets through.
 */
void trigger_add_row_limit(struct buf *sql, const struct trigger_shape *shape, const char *counter);
