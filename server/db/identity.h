/* Who a statement runs as: a database role and the claims that policies see. */
#pragma once

#include "db/conn.h"

struct identity {
    int refs;
    int role_index;   /* in the settings' client_roles */
    uint64_t subject; /* a hash of the token's issuer and `sub`; 0 if it has no `sub` */
    const char *role; /* borrowed from the settings */
    char claims[];    /* a JSON object */
};

struct identity *identity_new(const char *role, int role_index, const char *claims, size_t len);
struct identity *identity_ref(struct identity *identity);
void identity_unref(struct identity *identity); /* accepts NULL */

/* Whether they have the same role and claims. */
bool identity_equals(const struct identity *a, const struct identity *b);

/*
 * Makes the rest of the transaction run as `identity`; NULL returns to the login role.
 * The login role, and an identity whose claims are "", run with row_security off: they see every
 * row or get an error, never a part. `fresh_plans` is for policies that would fold the previous
 * identity into a cached plan.
 */
void identity_assume(struct db_conn *conn, const struct identity *identity, bool fresh_plans);

/* The same. `on_clock` gets PostgreSQL's clock at that moment, as one binary timestamptz. */
void identity_assume_timed(struct db_conn *conn, const struct identity *identity, bool fresh_plans,
                           db_rows_fn *on_clock, void *context);
