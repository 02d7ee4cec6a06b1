#include "feed/backlog.h"

#include "base/asset.h"
#include "base/buf.h"
#include "base/log.h"
#include "db/blocking.h"

#include <inttypes.h>

enum { MEGABYTE = 1024 * 1024, LEAST_GROWTH_BYTES = 64 * MEGABYTE };
enum { NAME, LAG, RETAINED };

/* The lines of `rowcast feed --list` that meet `condition`, with the largest backlog first. */
static PGresult *select_consumers(PGconn *db, const char *condition, const char *param,
                                  struct error *err)
{
    struct buf sql = {0};
    buf_printf(&sql,
               "SELECT name, lag, retained FROM (%s) roster (name, source, state, lag, retained)"
               " WHERE retained IS NOT NULL AND %s ORDER BY retained DESC",
               asset_text("server/feed/sql/roster.sql"), condition);
    PGresult *rows = db_query_pinned(db, sql.data, PARAMS(param), err);
    buf_fini(&sql);
    return rows;
}

bool backlog_measure(PGconn *db, const char *name, struct backlog *backlog, struct error *err)
{
    PGresult *rows = select_consumers(db, "name = $1", name, err);
    bool found = PQntuples(rows) > 0;
    if (found)
        *backlog = (struct backlog){db_number(rows, 0, LAG), db_number(rows, 0, RETAINED)};
    return db_ok(rows) && (found || error_set(err, ERR_FAILED, NULL, "there is no feed %s", name));
}

bool backlog_report_stopped(PGconn *db, struct backlog_report *reported, struct error *err)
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

    struct backlog_report now = {PQntuples(rows),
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
