/*
 * Text that is not UTF-8.
 *
 * A SQL_ASCII database stores any bytes, and refuses to send those that are not UTF-8 to a client
 * that asked for it. So the feed takes them as they are, and mends each line that has some: they
 * become U+FFFD, and the line as it was goes in the member "raw", in base64url. `apply` reads that
 * instead.
 */
#pragma once

#include "base/buf.h"
#include "db/blocking.h"

/* Has a SQL_ASCII database send and take bytes unchecked. Others are left alone. */
MUST_CHECK bool encoding_allow_raw(PGconn *conn, struct error *err);

bool encoding_is_raw(const PGconn *conn);

/* Mends the last line of `out`, which is a whole event, if it is not UTF-8. */
void encoding_mend_last_line(struct buf *out);
