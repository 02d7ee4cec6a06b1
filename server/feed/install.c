#include "feed/install.h"

#include "base/asset.h"
#include "base/text.h"
#include "db/blocking.h"
#include "db/grants.h"
#include "db/migrate.h"

#include <xxhash.h>

/* Returns the digest by which a database shows that it has these functions. */
static struct number_text add_functions(struct buf *sql)
{
    static const char folder[] = "server/feed/sql/install/";
    size_t start = sql->len;
    for (const struct asset *asset = assets; asset->path; asset++)
        if (text_starts_with(asset->path, folder))
            buf_printf(sql, "%s\n", asset->text);
    struct number_text digest =
        number_text((int64_t)XXH3_64bits(buf_str(sql) + start, sql->len - start));
    buf_printf(sql, "COMMENT ON FUNCTION rowcast.journal_sequence IS '%s';\n", digest.text);
    return digest;
}

void feed_add_sql(struct buf *sql)
{
    add_functions(sql);
}

enum { FUNCTIONS_ARE_CURRENT, JOURNAL_IS_USED };

static bool ask_installed(PGconn *conn, const char *digest, int question, bool *answer,
                          struct error *err)
{
    PGresult *result =
        db_query_pinned(conn, asset_text("server/feed/sql/installed.sql"), PARAMS(digest), err);
    *answer = result && db_flag(result, 0, question);
    return db_ok(result);
}

bool feed_install(PGconn *conn, struct error *err)
{
    struct buf sql = {0};
    buf_add_str(&sql, MIGRATE_BEGIN_SQL);
    struct number_text digest = add_functions(&sql);
    bool current;
    bool ok = migrate(conn, err) &&
              ask_installed(conn, digest.text, FUNCTIONS_ARE_CURRENT, &current, err) &&
              (current || db_transaction_end(conn, db_run(conn, sql.data, err), err));
    buf_fini(&sql);
    return ok;
}

bool feed_mend_grants(PGconn *conn, const struct text_list *client_roles)
{
    struct error err;
    bool mended = grants_mend(conn, &(struct settings){.client_roles = *client_roles}, &err);
    if (!mended)
        log_failure(LEVEL_WARNING, "granting schema rowcast to the roles that take dumps", &err);
    return mended;
}

bool feed_uses_journal(PGconn *conn, bool *used, struct error *err)
{
    return ask_installed(conn, "", JOURNAL_IS_USED, used, err);
}

bool feed_number_journal(PGconn *conn, struct error *err)
{
    return db_ok(db_query_pinned(conn, "SELECT rowcast.journal_sequence()", NO_PARAMS, err));
}
