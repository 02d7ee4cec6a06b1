/*
 * Text in a database whose encoding is not UTF8.
 *
 * Such a database can store what Unicode lacks: any bytes in SQL_ASCII, 0x81 in WIN1252. PostgreSQL
 * refuses to send those to a client that asked for UTF-8, which would stop a feed at that row for
 * ever. So rows are read unconverted, events are written in the database's encoding, and each line
 * is converted on its way to the sink. PostgreSQL is asked once what each character becomes, so the
 * result is what it would have sent.
 *
 * A character that Unicode lacks becomes U+FFFD. A line that would not convert back to itself also
 * gets the member "raw": the line as it was, in base64url. `apply` takes its values from there.
 */
#pragma once

#include "base/buf.h"
#include "db/blocking.h"

/* A zeroed one converts nothing. */
struct encoding {
    const char *name;             /* as PostgreSQL spells it; NULL for UTF8 */
    PGconn *conn;                 /* borrowed; it has no transaction open while this converts */
    struct character *characters; /* those met so far */
};

void encoding_init(struct encoding *encoding, PGconn *conn);
void encoding_fini(struct encoding *encoding);

/* `lines` are whole events. */
MUST_CHECK bool encoding_convert(struct encoding *encoding, struct buf *lines, struct error *err);

/* Whether the database's encoding is `name`. */
bool encoding_is(const PGconn *conn, const char *name);

/* Has PostgreSQL send and take text as it stores it. */
MUST_CHECK bool encoding_stop_converting(PGconn *conn, struct error *err);

/* As a bytea, text crosses any connection unconverted. */
void encoding_add_bytea(struct buf *out, const char *bytes, size_t len);
void encoding_read_bytea(struct buf *out, const char *bytea);
