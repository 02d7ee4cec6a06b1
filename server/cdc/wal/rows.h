/* Finds the primary key in the rows that pgoutput sends. */
#pragma once

#include "cdc/announcement.h"
#include "cdc/wal/pgoutput.h"

/* Relations as the stream last described them, which may be before or after the catalog did. */
struct wal_relation;

void wal_relations_describe(struct wal_relation **relations,
                            const struct pgoutput_relation *description);
void wal_relations_clear(struct wal_relation **relations);

/*
 * Adds the key that `message` changes, and the new one if it differs. False if either is in doubt.
 */
MUST_CHECK bool wal_row_add_keys(struct key_list *keys, struct wal_relation *relations,
                                 const struct table *table, const struct pgoutput_message *message);
