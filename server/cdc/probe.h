/*
 * Proves that LISTEN works on DATABASE_DIRECT_URL. The notification must come from a second
 * connection while the listening one is idle: through a transaction pooler, a connection still
 * hears itself.
 */
#pragma once

#include "base/settings.h"
#include "db/blocking.h"

enum { PROBE_TIMEOUT_MS = 3000 };

struct nonce {
    char text[17];
};

struct nonce nonce_new(void);

/* Blocks. */
MUST_CHECK bool probe_send(PGconn *conn, const struct nonce *nonce, struct error *err);

/* Both return false. The second rewrites the error that LISTEN gave. */
bool probe_explain_silence(struct error *err);
bool probe_explain_refusal(struct error *err);

/* Blocks. The whole probe, with `conn` as the second connection. */
MUST_CHECK bool probe_listen(const struct settings *settings, PGconn *conn, struct error *err);
