/*
 * Writes through the API. Where nothing else captures, they are announced on a channel of their
 * own inside the writing transaction, along with the tables that they may have changed indirectly.
 */
#pragma once

#include "cdc/coverage.h"
#include "db/conn.h"

/* Sends `conn`, whose transaction made the write, word for every instance at application level. */
void api_write_announce(const struct api_write *write, const struct catalog *catalog,
                        struct db_conn *conn);

/* Adds a write that has committed to this instance's backlog. */
void api_write_report(const struct api_write *write, const struct coverage *coverage,
                      struct backlog *backlog);
