/* Who a statement runs as: a database role and the claims that policies see. */
#pragma once

#include "db/conn.h"

struct identity {
    int refs;
    int role_index;   /* in the settings' client_roles */
    const char *role; /* borrowed from the settings */
    char claims[];    /* a JSON object */
};

struct identity *identity_new(const char *role, int role_index, const char *claims, size_t len);
struct identity *identity_ref(struct identity *identity);
void identity_unref(struct identity *identity); /* accepts NULL */

/*
 * Makes the rest of the transaction run as `identity`; NULL returns to the login role.
 * `fresh_plans` is for policies that would fold the previous identity into a cached plan.
 */
void identity_assume(struct db_conn *conn, const struct identity *identity, bool fresh_plans);
