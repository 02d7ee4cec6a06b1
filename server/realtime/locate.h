/*
 * The login role's reads, which decide who is asked about a change and never what is sent. Each
 * function queues reads on `now`, and on the past's reader if there is one, that fill in the
 * changeset. Whatever cannot be read stays unknown, and the router then asks everyone.
 */
#pragma once

#include "realtime/changeset.h"

/* Adds, as changed, the rows that embed a changed row or did so before. */
void locate_roots(struct hub *hub, struct changeset *changeset, struct reader *now);

/* Finds each changed row's tokens, and spells its key as reads do. */
void locate_rows(struct hub *hub, struct changeset *changeset, struct reader *now);
