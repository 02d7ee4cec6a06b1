#include "query/column_set.h"

#include "base/quote.h"

/* format() calls only the type's output function, where a cast to text might run anybody's. */
static void add_digest(struct buf *sql, const struct table *table, size_t position)
{
    size_t end = position + 1 < COLUMN_SET_BITS ? position + 1 : table->column_count;
    buf_add_str(sql, "pg_catalog.substr(pg_catalog.sha256(pg_catalog.textsend("
                     "pg_catalog.format('%L', ROW(");
    for (size_t i = position; i < end; i++) {
        buf_add_str(sql, i > position ? ", t." : "t.");
        quote_identifier(sql, table->columns[i].name);
    }
    buf_printf(sql, ")))), 1, %d)", COLUMN_DIGEST_BYTES);
}

void column_set_add_digests_sql(struct buf *sql, const struct table *table, column_set columns)
{
    buf_add_str(sql, "(''::bytea");
    for (size_t i = 0; i < COLUMN_SET_BITS && i < table->column_count; i++) {
        if (columns & column_set_at(i)) {
            buf_add_str(sql, " OPERATOR(pg_catalog.||) ");
            add_digest(sql, table, i);
        }
    }
    buf_add_char(sql, ')');
}

column_set column_set_changed(column_set columns, const char *before, const char *after, size_t len)
{
    assert(len % COLUMN_DIGEST_BYTES == 0);
    column_set changed = ALL_COLUMNS;
    for (size_t i = 0, at = 0; i < COLUMN_SET_BITS && at < len; i++) {
        if (!(columns & column_set_at(i)))
            continue;
        if (memcmp(before + at, after + at, COLUMN_DIGEST_BYTES) == 0)
            changed &= ~column_set_at(i);
        at += COLUMN_DIGEST_BYTES;
    }
    return changed;
}
