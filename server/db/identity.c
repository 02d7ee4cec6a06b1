#include "db/identity.h"

#include <string.h>

struct identity *identity_new(const char *role, int role_index, const char *claims, size_t len)
{
    struct identity *identity = mem_alloc(sizeof *identity + len + 1);
    identity->refs = 1;
    identity->role_index = role_index;
    identity->role = role;
    memcpy(identity->claims, claims, len);
    return identity;
}

struct identity *identity_ref(struct identity *identity)
{
    identity->refs++;
    return identity;
}

void identity_unref(struct identity *identity)
{
    if (identity && --identity->refs == 0)
        free(identity);
}

bool identity_equals(const struct identity *a, const struct identity *b)
{
    return a == b || (a->role_index == b->role_index && strcmp(a->claims, b->claims) == 0);
}

void identity_assume_timed(struct db_conn *conn, const struct identity *identity, bool fresh_plans,
                           db_rows_fn *on_clock, void *context)
{
    const char *claims = identity ? identity->claims : "";
    /* NULL resets the role, which "none" would not for a login that has SET role. */
    const char *const values[] = {identity ? identity->role : NULL, claims, *claims ? "on" : "off"};
    struct db_statement statement = {
        .sql = "select pg_catalog.clock_timestamp()"
               " where pg_catalog.set_config('role', $1, true) is not null"
               " and pg_catalog.set_config('request.jwt.claims', $2, true) is not null"
               " and pg_catalog.set_config('row_security', $3, true) is not null",
        .params = values,
        .param_count = COUNT_OF(values),
        .binary = true,
        .prepare = true,
    };
    db_send(conn, &statement, on_clock, context);
    if (fresh_plans)
        db_send_sql(conn, "discard plans");
}

void identity_assume(struct db_conn *conn, const struct identity *identity, bool fresh_plans)
{
    identity_assume_timed(conn, identity, fresh_plans, NULL, NULL);
}
