#include "db/migrate.h"

#include "base/asset.h"
#include "base/text.h"
#include "db/locks.h"

/* 0 for an asset that is not a migration. */
static int version_of(const struct asset *asset)
{
    static const char folder[] = "migrations/";
    if (!text_starts_with(asset->path, folder))
        return 0;
    return (int)strtol(asset->path + strlen(folder), NULL, 10);
}

int migrate_latest_version(void)
{
    int latest = 0;
    for (const struct asset *asset = assets; asset->path; asset++)
        if (version_of(asset) > latest)
            latest = version_of(asset);
    return latest;
}

void migrate_add_sql(struct buf *sql, int version)
{
    if (version > 0)
        buf_printf(sql, "%sINSERT INTO rowcast.migrations VALUES (%d) ON CONFLICT DO NOTHING;\n\n",
                   asset_text("server/db/first_rows.sql"), version);

    for (const struct asset *asset = assets; asset->path; asset++)
        if (version_of(asset) > version)
            buf_printf(sql, "%s\nINSERT INTO rowcast.migrations (version) VALUES (%d);\n\n",
                       asset->text, version_of(asset));

    buf_printf(sql,
               "CREATE OR REPLACE FUNCTION rowcast.schema_version() RETURNS integer\n"
               "LANGUAGE sql IMMUTABLE AS 'SELECT %d';\n\n",
               migrate_latest_version());
}

static bool query_number(PGconn *conn, const char *sql, int *number, struct error *err)
{
    PGresult *result = db_query_pinned(conn, sql, NO_PARAMS, err);
    if (!result)
        return false;
    *number = (int)db_number(result, 0, 0);
    PQclear(result);
    return true;
}

/*
 * A dump of the schema alone leaves rowcast.migrations empty, so a function has the version too.
 * Before version 4 there was none, and versions 2 and 3 have the same tables.
 */
static const char declared_version_sql[] =
    "SELECT coalesce((SELECT substring(prosrc FROM '[0-9]+')::int FROM pg_proc"
    "                 WHERE oid = to_regproc('rowcast.schema_version')),"
    "                CASE WHEN to_regclass('rowcast.journal') IS NULL THEN 1 ELSE 3 END)";

static bool read_version(PGconn *conn, int *version, bool *has_rows, struct error *err)
{
    int installed;
    *version = 0;
    if (!query_number(conn,
                      "SELECT count(*) FROM pg_catalog.pg_tables"
                      " WHERE schemaname = 'rowcast' AND tablename = 'migrations'",
                      &installed, err))
        return false;
    if (installed &&
        !query_number(conn, "SELECT max(version) FROM rowcast.migrations", version, err))
        return false;

    *has_rows = *version > 0;
    if (installed && !*has_rows && !query_number(conn, declared_version_sql, version, err))
        return false;

    if (*version > migrate_latest_version())
        return error_set(err, ERR_UNSUPPORTED, "upgrade Rowcast",
                         "schema rowcast is at version %d, from a newer Rowcast; Rowcast %s knows "
                         "versions up to %d",
                         *version, ROWCAST_VERSION, migrate_latest_version());
    return true;
}

bool migrate_read_version(PGconn *conn, int *version, struct error *err)
{
    bool has_rows;
    return read_version(conn, version, &has_rows, err);
}

/* Any login can take the lock, and a server that waits for it notices no change to the schema. */
bool migrate_begin(PGconn *conn, struct error *err)
{
    static const char sql[] = DB_BEGIN_PINNED_SQL "SET LOCAL lock_timeout = '2s'; " MIGRATE_LOCK_SQL
                                                  "SET LOCAL lock_timeout TO DEFAULT";
    if (db_run(conn, sql, err))
        return true;
    if (err->code == ERR_TABLE_LOCKED)
        error_fill(err, ERR_UNAVAILABLE, "find it in pg_locks, and end it if it is not at work",
                   "another session holds Rowcast's advisory lock (" LOCK_SCHEMA ")");
    return false;
}

PGresult *migrate_query(PGconn *conn, const char *sql, int param_count, const char *const *params,
                        struct error *err)
{
    bool begun =
        db_transaction_begin_with(conn, MIGRATE_BEGIN_SQL "SET LOCAL lock_timeout = '100ms'", err);
    PGresult *result = begun ? db_query(conn, sql, param_count, params, err) : NULL;
    return db_transaction_end_with(conn, result, err);
}

/* Another process may have migrated while this one waited for the lock. */
static bool apply_and_commit(PGconn *conn, struct error *err)
{
    int version;
    if (!migrate_read_version(conn, &version, err))
        return false;
    struct buf sql = {0};
    migrate_add_sql(&sql, version);
    buf_add_str(&sql, "COMMIT");
    bool applied = db_run(conn, sql.data, err);
    buf_fini(&sql);
    return applied;
}

bool migrate(PGconn *conn, struct error *err)
{
    int version;
    bool has_rows;
    if (!read_version(conn, &version, &has_rows, err))
        return false;
    if (has_rows && version == migrate_latest_version())
        return true;
    if (migrate_begin(conn, err) && apply_and_commit(conn, err))
        return true;
    db_rollback(conn);
    return false;
}
