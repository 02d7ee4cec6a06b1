#include "feed/source/journal/journal.h"

#include "base/asset.h"
#include "base/quote.h"
#include "base/thread.h"
#include "db/migrate.h"
#include "feed/install.h"
#include "feed/registry.h"
#include "feed/tables.h"

enum { RETRY_S = 1, MAINTAIN_EVERY_S = 2, UNCONFIGURED_EVERY_S = 60, STOP_PATIENCE_S = 1 };

struct provisioning {
    struct table_list tables;

    /*
     * It has succeeded once. From then on tables keep their modes, so that processes whose settings
     * disagree do not take turns.
     */
    bool started;
    bool changed; /* which tables are journaled, since the grants were mended */
};

/* It has copies of its settings, because its thread may outlive them. */
struct journal_maintenance {
    struct arena arena;
    const char *url;
    struct text_list client_roles;
    long max_age_ms, max_bytes;
    bool configured;

    struct thread *thread;
    _Atomic bool ready;

    PGconn *conn;
    struct provisioning provisioning;
    struct error logged; /* a failure that lasts is logged once */
    struct stopped_consumers reported;
};

enum { RELATION, LABEL, MODE, PROBLEM, REMEDY };

static bool provision_table(PGconn *conn, const PGresult *tables, int row,
                            struct provisioning *provisioning, struct error *err)
{
    const char *label = PQgetvalue(tables, row, LABEL);
    const char *mode = PQgetvalue(tables, row, MODE);
    bool wanted = strcmp(mode, "off") != 0;
    if (db_text(tables, row, PROBLEM) && (wanted || !db_text(tables, row, RELATION))) {
        if (!provisioning->started && wanted)
            log_warning("not journaling %s, which %s (%s)", label, PQgetvalue(tables, row, PROBLEM),
                        PQgetvalue(tables, row, REMEDY));
        return true;
    }
    PGresult *result = migrate_query(
        conn, "SELECT rowcast.journal_install($1::oid, $2, $3)",
        PARAMS(PQgetvalue(tables, row, RELATION), mode, provisioning->started ? "t" : "f"), err);
    if (!result)
        return error_set(err, err->code, err->hint, "cannot journal %s: %s", label, err->message);

    if (db_flag(result, 0, 0)) {
        log_info("journal of %s: %s", label, mode);
        provisioning->changed = true;
    }
    return db_ok(result);
}

/* A table that fails does not hold up the others. */
static bool provision_tables(PGconn *conn, const PGresult *tables,
                             struct provisioning *provisioning, struct error *err)
{
    bool ok = true;
    for (int row = 0; row < PQntuples(tables); row++) {
        struct error failure;
        if (!provision_table(conn, tables, row, provisioning, &failure) &&
            (ok || failure.code == ERR_TABLE_LOCKED)) {
            *err = failure;
            ok = false;
        }
    }
    return ok;
}

static bool advise_owner(struct error *err)
{
    if (err->code != ERR_PERMISSION_DENIED)
        return false;
    return error_set(
        err, err->code,
        "connect as the owner, or have the owner run what `rowcast doctor --sql` prints", "%s",
        err->message);
}

static bool provision(PGconn *conn, struct provisioning *provisioning, struct error *err)
{
    /* The first numbering begins a history, which is quickest before there are writers. */
    if (!provisioning->started && !(feed_install(conn, err) && feed_number_journal(conn, err)))
        return advise_owner(err);

    const struct table_list *list = &provisioning->tables;
    PGresult *tables =
        db_query_pinned(conn, asset_text("server/feed/sql/journal_tables.sql"),
                        PARAMS(list->schemas.data, list->names.data, list->options.data), err);
    bool ok = tables && provision_tables(conn, tables, provisioning, err) &&
              db_ok(migrate_query(conn, "CALL rowcast.journal_drop_unused()", NO_PARAMS, err));
    PQclear(tables);

    /* An earlier process may have ended between a change and its grants. */
    provisioning->changed |= ok && !provisioning->started;
    provisioning->started |= ok;
    return ok || advise_owner(err);
}

bool journal_provision(PGconn *conn, const struct settings *settings, struct error *err)
{
    struct provisioning provisioning = {0};
    table_list_init(&provisioning.tables, &settings->journal);
    bool ok = provision(conn, &provisioning, err);
    table_list_fini(&provisioning.tables);
    return ok;
}

static void add_setting(struct buf *sql, const char *name, const char *value)
{
    buf_printf(sql, "SET LOCAL %s = ", name);
    quote_literal(sql, value);
    buf_add_str(sql, ";\n");
}

/* Triggers keep the settings that they were made under, and must agree with the login's reads. */
static bool add_spelling(struct buf *sql, PGconn *conn, struct error *err)
{
    PGresult *rows = db_query_pinned(conn,
                                     "SELECT name, current_setting(name) FROM unnest('{TimeZone,"
                                     "DateStyle,IntervalStyle,extra_float_digits,bytea_output,"
                                     "lc_monetary}'::text[]) name",
                                     NO_PARAMS, err);
    buf_add_str(sql, "\n-- The journal spells values as the login's sessions do.\n");
    for (int row = 0; row < PQntuples(rows); row++)
        add_setting(sql, PQgetvalue(rows, row, 0), PQgetvalue(rows, row, 1));
    return db_ok(rows);
}

bool journal_add_sql(struct buf *sql, PGconn *conn, const struct settings *settings,
                     const char *login, struct error *err)
{
    feed_add_sql(sql);
    if (!add_spelling(sql, conn, err))
        return false;
    struct table_list list;
    table_list_init(&list, &settings->journal);
    buf_add_str(sql, "\n-- ROWCAST_JOURNAL, and the login that keeps the journal.\n");
    add_setting(sql, "rowcast.schemas", list.schemas.data);
    add_setting(sql, "rowcast.names", list.names.data);
    add_setting(sql, "rowcast.modes", list.options.data);
    add_setting(sql, "rowcast.login", login);
    table_list_fini(&list);
    buf_printf(sql, "\n%s", asset_text("server/feed/sql/delegate.sql"));
    return true;
}

bool journal_trim(PGconn *conn, long max_age_ms, long max_bytes, struct error *err)
{
    bool more;
    if (!feed_uses_journal(conn, &more, err) || (more && !feed_number_journal(conn, err)))
        return false;
    while (more) {
        PGresult *result =
            db_query_pinned(conn, "SELECT rowcast.journal_trim($1::bigint * interval '1 ms', $2)",
                            PARAMS(number_text(max_age_ms).text, number_text(max_bytes).text), err);
        if (!result)
            return false;
        more = db_flag(result, 0, 0);
        PQclear(result);
    }
    return true;
}

/* Retention goes on although some table cannot be journaled. */
static bool maintain(struct journal_maintenance *maintenance, struct error *err)
{
    struct provisioning *provisioning = &maintenance->provisioning;
    if (!maintenance->conn)
        maintenance->conn = db_connect(maintenance->url, "rowcast journal", DB_LINK_PLAIN, err);
    PGconn *conn = maintenance->conn;
    if (!conn)
        return false;

    bool provisioned = !maintenance->configured || provision(conn, provisioning, err);
    if (provisioning->changed)
        provisioning->changed = !feed_mend_grants(conn, &maintenance->client_roles);
    if (provisioned || !error_kinds[err->code].retry)
        maintenance->ready = true;

    struct error unreported;
    return journal_trim(conn, maintenance->max_age_ms, maintenance->max_bytes,
                        provisioned ? err : &unreported) &&
           provisioned;
}

/* Returns the seconds until the next pass. */
static int run_pass(struct journal_maintenance *maintenance)
{
    struct error err = {0};
    bool ok = maintain(maintenance, &err);
    bool configured = maintenance->configured;
    if (!ok && strcmp(err.message, maintenance->logged.message) != 0)
        log_failure(configured ? LEVEL_WARNING : LEVEL_DEBUG, "keeping the journal", &err);
    maintenance->logged = ok ? (struct error){0} : err;

    if (maintenance->conn &&
        !registry_report_stopped(maintenance->conn, &maintenance->reported, &err))
        log_failure(LEVEL_DEBUG, "looking for stopped feeds", &err);

    if (!configured || PQstatus(maintenance->conn) != CONNECTION_OK) {
        PQfinish(maintenance->conn);
        maintenance->conn = NULL;
    }
    if (!configured)
        return UNCONFIGURED_EVERY_S;
    return maintenance->ready ? MAINTAIN_EVERY_S : RETRY_S;
}

static void run_maintenance(struct thread *thread, void *context)
{
    while (thread_sleep(thread, run_pass(context) * 1000L))
        continue;
}

static void maintenance_free(void *context)
{
    struct journal_maintenance *maintenance = context;
    PQfinish(maintenance->conn);
    table_list_fini(&maintenance->provisioning.tables);
    arena_fini(&maintenance->arena);
    free(maintenance);
}

struct journal_maintenance *journal_maintenance_start(const struct settings *settings)
{
    struct journal_maintenance *maintenance = mem_alloc(sizeof *maintenance);
    struct arena *arena = &maintenance->arena;
    maintenance->url = arena_strdup(arena, settings->database_url);
    maintenance->max_age_ms = settings->journal_max_age_ms;
    maintenance->max_bytes = settings->journal_max_bytes;
    maintenance->configured = settings->journal.count > 0;
    table_list_init(&maintenance->provisioning.tables, &settings->journal);

    struct text_list *roles = &maintenance->client_roles;
    roles->items = ARENA_NEW(arena, const char *, settings->client_roles.count);
    for (; roles->count < settings->client_roles.count; roles->count++)
        roles->items[roles->count] =
            arena_strdup(arena, settings->client_roles.items[roles->count]);

    maintenance->ready = !maintenance->configured;
    maintenance->thread = thread_start(run_maintenance, maintenance);
    return maintenance;
}

bool journal_maintenance_is_ready(const struct journal_maintenance *maintenance)
{
    return maintenance->ready;
}

void journal_maintenance_stop(struct journal_maintenance *maintenance)
{
    if (!maintenance)
        return;

    /* A thread that waits for the database is left to end with the process. */
    thread_ask_to_stop(maintenance->thread);
    thread_await(maintenance->thread, STOP_PATIENCE_S * 1000L);
    thread_abandon(maintenance->thread, maintenance_free);
}
