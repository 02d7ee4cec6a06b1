/* Fills in sql/trigger.sql, the body of a trigger function. */
#pragma once

#include "base/buf.h"
#include "schema/catalog.h"

struct trigger_shape {
    const struct table *keyed_by; /* the table whose primary key, if any, is announced */
    bool listed;                  /* keys may go on the channel */
    bool per_row;
};

void trigger_body_write(struct buf *body, const struct trigger_shape *shape);

/* Whether a session's settings, such as DateStyle, can change the text of its key. */
bool key_spelling_depends_on_settings(const struct table *table);
