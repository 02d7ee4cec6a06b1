/* Who a statement runs as: a database role, and the claims and settings that policies see. */
#pragma once

#include "db/conn.h"
#include "db/local_settings.h"

/* A client's HTTP request, or the one that opened its socket. It is one allocation. */
struct request_context {
    int refs;
    const char *method, *path;
    const char *headers, *cookies; /* JSON objects */
};

void request_context_unref(struct request_context *request); /* accepts NULL */

struct identity {
    int refs;
    int role_index;   /* in the settings' client_roles */
    uint64_t subject; /* a hash of the token's issuer and `sub`; 0 if it has no `sub` */
    const char *role; /* borrowed from the settings */
    /* May be NULL. SQL sees only what query/context.h has put from it into `settings`. */
    struct request_context *request;
    struct buf settings; /* local_settings.h */
    char claims[];       /* a JSON object */
};

struct identity *identity_new(const char *role, int role_index, const char *claims, size_t len);

/* New identities that differ from `base` in one thing. The second takes `settings`. */
struct identity *identity_with_request(const struct identity *base,
                                       struct request_context *request);
struct identity *identity_with_settings(const struct identity *base, struct buf *settings);

/* The login role, with the claims and settings of `base`. */
struct identity *identity_as_login(const struct identity *base);

struct identity *identity_ref(struct identity *identity);
void identity_unref(struct identity *identity); /* accepts NULL */

/* Whether they have the same role, claims and settings. */
bool identity_equals(const struct identity *a, const struct identity *b);

/*
 * Makes the rest of the transaction run as `identity`; NULL returns to the login role.
 * The login role, and an identity whose claims are "", run with row_security off: they see every
 * row or get an error, never a part. `fresh_plans` is for policies that would fold the previous
 * identity into a cached plan, or that are not known: every claim then gets its own setting too.
 * No setting of an earlier identity in the transaction is left.
 */
void identity_assume(struct db_conn *conn, const struct identity *identity, bool fresh_plans);

/* The same. `on_clock` gets PostgreSQL's clock at that moment, as one binary timestamptz. */
void identity_assume_timed(struct db_conn *conn, const struct identity *identity, bool fresh_plans,
                           db_rows_fn *on_clock, void *context);
