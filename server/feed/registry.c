#include "feed/registry.h"

#include "base/asset.h"
#include "db/migrate.h"
#include "feed/install.h"
#include "feed/source/wal/slot.h"

#include <inttypes.h>
#include <poll.h>

enum { COLUMN_COUNT = 7, MEGABYTE = 1024 * 1024, LEAST_GROWTH_BYTES = 64 * MEGABYTE };

static const char *cell(const PGresult *rows, int row, int column)
{
    static const char *const titles[COLUMN_COUNT] = {
        "NAME", "SOURCE", "STATE", "LAG_BYTES", "RETAINED_BYTES", "POSITION", "TABLES",
    };
    if (row < 0)
        return titles[column];
    return db_text(rows, row, column) ? PQgetvalue(rows, row, column) : "-";
}

static void add_table(struct buf *out, const PGresult *rows)
{
    int widths[COLUMN_COUNT] = {0};
    for (int row = -1; row < PQntuples(rows); row++)
        for (int column = 0; column < COLUMN_COUNT - 1; column++)
            if ((int)strlen(cell(rows, row, column)) + 2 > widths[column])
                widths[column] = (int)strlen(cell(rows, row, column)) + 2;
    for (int row = -1; row < PQntuples(rows); row++) {
        for (int column = 0; column < COLUMN_COUNT; column++)
            buf_printf(out, "%-*s", widths[column], cell(rows, row, column));
        buf_add_char(out, '\n');
    }
}

/* Looking must not install Rowcast where it is not. */
static bool bring_up_to_date(PGconn *db, bool *installed, struct error *err)
{
    int version;
    if (!migrate_read_version(db, &version, err))
        return false;
    *installed = version > 0;
    return !*installed || feed_install(db, err);
}

bool registry_list(const struct settings *settings, struct buf *out, struct error *err)
{
    PGconn *db = db_connect(settings->database_url, "rowcast feed", DB_LINK_PLAIN, err);
    PGresult *rows = NULL;
    bool installed;
    bool ok =
        db && bring_up_to_date(db, &installed, err) &&
        (!installed || (feed_number_journal(db, err) &&
                        (rows = db_query_pinned(db, asset_text("server/feed/sql/registry.sql"),
                                                NO_PARAMS, err))));
    if (ok)
        add_table(out, rows);
    PQclear(rows);
    PQfinish(db);
    return ok;
}

bool registry_remove(struct consumer *consumer, struct error *err)
{
    return (!consumer->slot || slot_drop(consumer, err)) &&
           db_ok(db_query_pinned(consumer->db, "DELETE FROM rowcast.consumers WHERE name = $1",
                                 PARAMS(consumer->name), err));
}

/* PostgreSQL takes a moment to notice that a process has just ended. */
static bool lock_stopped(struct consumer *consumer, struct error *err)
{
    enum { TRIES = 10, PAUSE_MS = 100 };
    bool locked = false;
    for (int tries = 0; tries < TRIES && !locked; tries++) {
        poll(NULL, 0, tries ? PAUSE_MS : 0);
        if (!consumer_try_lock(consumer, &locked, err))
            return false;
    }
    return locked || error_set(err, ERR_FAILED, "stop it and its standbys first",
                               "feed %s is running", consumer->name);
}

static bool find_slot(struct consumer *consumer, bool installed, struct error *err)
{
    PGresult *row = NULL;
    if (installed &&
        !(row = db_query_pinned(consumer->db, "SELECT slot FROM rowcast.consumers WHERE name = $1",
                                PARAMS(consumer->name), err)))
        return false;
    bool found = PQntuples(row) > 0;
    if (found && db_text(row, 0, 0))
        consumer->slot = arena_strdup(&consumer->arena, PQgetvalue(row, 0, 0));
    PQclear(row);
    return found || error_set(err, ERR_FAILED, "see rowcast feed --list", "there is no feed %s",
                              consumer->name);
}

bool registry_drop(const struct settings *settings, const char *name, struct error *err)
{
    struct consumer consumer = {.name = name};
    bool installed;
    bool ok = consumer_connect(&consumer, settings, err) &&
              bring_up_to_date(consumer.db, &installed, err) && lock_stopped(&consumer, err) &&
              find_slot(&consumer, installed, err) && registry_remove(&consumer, err);
    consumer_fini(&consumer);
    return ok;
}

enum { NAME, LAG, RETAINED };

/* The lines of `rowcast feed --list` that meet `condition`, with the most retained first. */
static PGresult *select_consumers(PGconn *db, const char *condition, const char *param,
                                  struct error *err)
{
    struct buf sql = {0};
    buf_printf(&sql,
               "SELECT name, lag, retained FROM (%s) registry (name, source, state, lag, retained)"
               " WHERE retained IS NOT NULL AND %s ORDER BY retained DESC",
               asset_text("server/feed/sql/registry.sql"), condition);
    PGresult *rows = db_query_pinned(db, sql.data, PARAMS(param), err);
    buf_fini(&sql);
    return rows;
}

bool registry_measure_lag(PGconn *db, const char *name, struct lag *lag, struct error *err)
{
    PGresult *rows = select_consumers(db, "name = $1", name, err);
    bool found = PQntuples(rows) > 0;
    if (found)
        *lag = (struct lag){db_number(rows, 0, LAG), db_number(rows, 0, RETAINED)};
    return db_ok(rows) && (found || error_set(err, ERR_FAILED, NULL, "there is no feed %s", name));
}

bool registry_report_stopped(PGconn *db, struct stopped_consumers *reported, struct error *err)
{
    /* Most databases have no feed, and perhaps none of its tables. */
    PGresult *slots = db_query_pinned(db,
                                      "SELECT FROM pg_replication_slots WHERE NOT active"
                                      " AND starts_with(slot_name, 'rowcast_feed_')"
                                      " AND database = current_database()",
                                      NO_PARAMS, err);
    bool any = PQntuples(slots) > 0;
    PGresult *rows = NULL;
    if (!db_ok(slots) ||
        (any && !(rows = select_consumers(db, "source = 'wal' AND state = $1", "stopped", err))))
        return false;

    struct stopped_consumers now = {PQntuples(rows),
                                    PQntuples(rows) ? db_number(rows, 0, RETAINED) : 0};
    bool worse = now.consumers > reported->consumers ||
                 now.retained_bytes > 2 * reported->retained_bytes + LEAST_GROWTH_BYTES;
    for (int row = 0; worse && row < now.consumers; row++)
        log_warning("feed %s is stopped, and its slot holds %" PRId64 " MB of WAL (start it, or "
                    "remove it with rowcast feed NAME --drop)",
                    PQgetvalue(rows, row, NAME), db_number(rows, row, RETAINED) / MEGABYTE);
    if (worse || now.consumers < reported->consumers)
        *reported = now;
    PQclear(rows);
    return true;
}
