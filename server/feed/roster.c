#include "feed/roster.h"

#include "base/asset.h"
#include "db/migrate.h"
#include "feed/install.h"
#include "feed/source/journal/journal.h"
#include "feed/source/wal/slot.h"

#include <poll.h>

enum { COLUMN_COUNT = 7 };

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

bool roster_list(const struct settings *settings, struct buf *out, struct error *err)
{
    PGconn *db = db_connect(settings->database_url, "rowcast feed", DB_LINK_PLAIN, err);
    PGresult *rows = NULL;
    bool installed;
    bool ok =
        db && bring_up_to_date(db, &installed, err) &&
        (!installed ||
         (journal_number(db, err) &&
          (rows = db_query_pinned(db, asset_text("server/feed/sql/roster.sql"), NO_PARAMS, err))));
    if (ok)
        add_table(out, rows);
    PQclear(rows);
    PQfinish(db);
    return ok;
}

bool roster_remove(struct consumer *consumer, struct error *err)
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

bool roster_drop(const struct settings *settings, const char *name, struct error *err)
{
    struct consumer consumer = {.name = name};
    bool installed;
    bool ok = consumer_connect(&consumer, settings, err) &&
              bring_up_to_date(consumer.db, &installed, err) && lock_stopped(&consumer, err) &&
              find_slot(&consumer, installed, err) && roster_remove(&consumer, err);
    consumer_fini(&consumer);
    return ok;
}
