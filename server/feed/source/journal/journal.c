#include "feed/source/journal/journal.h"

#include "base/asset.h"
#include "base/quote.h"
#include "db/blocking.h"
#include "db/migrate.h"
#include "feed/install.h"

void journal_setup_init(struct journal_setup *setup, const struct settings *settings)
{
    table_list_init(&setup->tables, &settings->journal);
    setup->configured = settings->journal.count > 0;
    setup->max_age_ms = settings->journal_max_age_ms;
    setup->max_bytes = settings->journal_max_bytes;
}

void journal_setup_fini(struct journal_setup *setup)
{
    table_list_fini(&setup->tables);
}

bool journal_number(PGconn *conn, struct error *err)
{
    return db_ok(db_query_pinned(conn, "SELECT rowcast.journal_sequence()", NO_PARAMS, err));
}

enum { RELATION, LABEL, MODE, PROBLEM, REMEDY };

static bool provision_table(PGconn *conn, const PGresult *tables, int row, enum journal_visit visit,
                            struct error *err)
{
    const char *label = PQgetvalue(tables, row, LABEL);
    const char *mode = PQgetvalue(tables, row, MODE);
    bool wanted = strcmp(mode, "off") != 0;
    if (db_text(tables, row, PROBLEM) && (wanted || !db_text(tables, row, RELATION))) {
        if (visit == JOURNAL_AT_START && wanted)
            log_warning("not journaling %s, which %s (%s)", label, PQgetvalue(tables, row, PROBLEM),
                        PQgetvalue(tables, row, REMEDY));
        return true;
    }
    PGresult *result = migrate_query(
        conn, "SELECT rowcast.journal_install($1::oid, $2, $3)",
        PARAMS(PQgetvalue(tables, row, RELATION), mode, visit == JOURNAL_LATER ? "t" : "f"), err);
    if (!result)
        return error_set(err, err->code, err->hint, "cannot journal %s: %s", label, err->message);
    if (db_flag(result, 0, 0))
        log_info("journal of %s: %s", label, mode);
    return db_ok(result);
}

/* A table that fails does not hold up the others. */
static bool provision_tables(PGconn *conn, const PGresult *tables, enum journal_visit visit,
                             struct error *err)
{
    bool ok = true;
    for (int row = 0; row < PQntuples(tables); row++) {
        struct error failure;
        if (!provision_table(conn, tables, row, visit, &failure) &&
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

bool journal_provision(PGconn *conn, const struct journal_setup *setup, enum journal_visit visit,
                       struct error *err)
{
    if (!setup->configured)
        return true;
    /* The first numbering begins a history, which is quickest before there are writers. */
    if (visit == JOURNAL_AT_START && !(feed_install(conn, err) && journal_number(conn, err)))
        return advise_owner(err);
    const struct table_list *list = &setup->tables;
    PGresult *tables =
        db_query_pinned(conn, asset_text("server/feed/sql/journal_tables.sql"),
                        PARAMS(list->schemas.data, list->names.data, list->options.data), err);
    bool ok = tables && provision_tables(conn, tables, visit, err) &&
              db_ok(migrate_query(conn, "CALL rowcast.journal_drop_unused()", NO_PARAMS, err));
    PQclear(tables);
    return ok || advise_owner(err);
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

bool journal_retain(PGconn *conn, const struct journal_setup *setup, struct error *err)
{
    bool more;
    if (!feed_uses_journal(conn, &more, err) || (more && !journal_number(conn, err)))
        return false;
    while (more) {
        PGresult *result = db_query_pinned(
            conn, "SELECT rowcast.journal_trim($1::bigint * interval '1 ms', $2)",
            PARAMS(number_text(setup->max_age_ms).text, number_text(setup->max_bytes).text), err);
        if (!result)
            return false;
        more = db_flag(result, 0, 0);
        PQclear(result);
    }
    return true;
}
