#include "db/identity.h"

#include "base/vec.h"

#include <string.h>

void request_context_unref(struct request_context *request)
{
    if (request && --request->refs == 0)
        free(request);
}

struct identity *identity_new(const char *role, int role_index, const char *claims, size_t len)
{
    struct identity *identity = mem_alloc(sizeof *identity + len + 1);
    identity->refs = 1;
    identity->role_index = role_index;
    identity->role = role;
    memcpy(identity->claims, claims, len);
    return identity;
}

static struct identity *copy_token(const struct identity *base)
{
    struct identity *identity =
        identity_new(base->role, base->role_index, base->claims, strlen(base->claims));
    identity->subject = base->subject;
    return identity;
}

struct identity *identity_with_request(const struct identity *base, struct request_context *request)
{
    struct identity *identity = copy_token(base);
    identity->request = request;
    request->refs++;
    return identity;
}

struct identity *identity_with_settings(const struct identity *base, struct buf *settings)
{
    struct identity *identity = copy_token(base);
    identity->settings = *settings;
    *settings = (struct buf){0};
    return identity;
}

struct identity *identity_as_login(const struct identity *base)
{
    struct identity *identity = identity_new("none", -1, base->claims, strlen(base->claims));
    if (base->settings.len)
        buf_add(&identity->settings, base->settings.data, base->settings.len);
    return identity;
}

struct identity *identity_ref(struct identity *identity)
{
    identity->refs++;
    return identity;
}

void identity_unref(struct identity *identity)
{
    if (!identity || --identity->refs > 0)
        return;
    request_context_unref(identity->request);
    buf_fini(&identity->settings);
    free(identity);
}

bool identity_equals(const struct identity *a, const struct identity *b)
{
    return a == b || (a->role_index == b->role_index && strcmp(a->claims, b->claims) == 0 &&
                      a->settings.len == b->settings.len &&
                      memcmp(buf_str(&a->settings), buf_str(&b->settings), a->settings.len) == 0);
}

struct assumption {
    struct buf sql;
    VEC(const char *) params;
};

/*
 * Sets every name that the transaction has had so far, to NULL where `own` lacks it. Resetting only
 * the previous identity's would not do: a rollback to a savepoint can bring back an earlier one's.
 */
static void add_settings(struct assumption *assumption, struct buf *all, const struct buf *own)
{
    for (struct local_setting setting = {0}; local_settings_next(own, &setting);)
        if (!local_settings_find(all, setting.name))
            local_settings_add(all, setting.name, "");

    for (struct local_setting setting = {0}; local_settings_next(all, &setting);) {
        VEC_PUSH(&assumption->params, setting.name);
        VEC_PUSH(&assumption->params, local_settings_find(own, setting.name));
        buf_printf(&assumption->sql, " and pg_catalog.set_config($%zu, $%zu, true) is not null",
                   assumption->params.count - 1, assumption->params.count);
    }
}

void identity_assume_timed(struct db_conn *conn, const struct identity *identity, bool fresh_plans,
                           db_rows_fn *on_clock, void *context)
{
    const char *claims = identity ? identity->claims : "";
    struct assumption assumption = {0};
    buf_add_str(&assumption.sql,
                "select pg_catalog.clock_timestamp()"
                " where pg_catalog.set_config('role', $1, true) is not null"
                " and pg_catalog.set_config('request.jwt.claims', $2, true) is not null"
                " and pg_catalog.set_config('row_security', $3, true) is not null");
    /* NULL resets the role, which "none" would not for a login that has SET role. */
    VEC_PUSH(&assumption.params, identity ? identity->role : NULL);
    VEC_PUSH(&assumption.params, claims);
    VEC_PUSH(&assumption.params, *claims ? "on" : "off");

    struct buf settings = {0};
    if (fresh_plans)
        local_settings_add_claims(&settings, claims);
    if (identity && identity->settings.len)
        buf_add(&settings, identity->settings.data, identity->settings.len);
    add_settings(&assumption, db_conn_local_settings(conn), &settings);

    struct db_statement statement = {
        .sql = assumption.sql.data,
        .params = assumption.params.items,
        .param_count = (int)assumption.params.count,
        .binary = true,
        .prepare = true,
    };
    db_send(conn, &statement, on_clock, context);
    if (fresh_plans)
        db_send_sql(conn, "discard plans");

    buf_fini(&settings);
    buf_fini(&assumption.sql);
    VEC_FINI(&assumption.params);
}

void identity_assume(struct db_conn *conn, const struct identity *identity, bool fresh_plans)
{
    identity_assume_timed(conn, identity, fresh_plans, NULL, NULL);
}
