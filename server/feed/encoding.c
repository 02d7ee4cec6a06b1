#include "feed/encoding.h"

#include "base/base64url.h"
#include "base/utf8.h"
#include "db/blocking.h"

#include <assert.h>

bool encoding_is_raw(const PGconn *conn)
{
    const char *encoding = PQparameterStatus(conn, "server_encoding");
    return encoding && strcmp(encoding, "SQL_ASCII") == 0;
}

/* A pooler carries this setting from one transaction to the next. */
bool encoding_allow_raw(PGconn *conn, struct error *err)
{
    return !encoding_is_raw(conn) || db_run(conn, "SET client_encoding = SQL_ASCII", err);
}

/* The length of the character that `text` starts with, or 0 if it starts with none. */
static size_t character_len(const char *text, size_t left)
{
    size_t len = (size_t)PQmblen(text, pg_char_to_encoding("UTF8"));
    return len <= left && utf8_is_valid(text, len) ? len : 0;
}

static void add_with_replacements(struct buf *out, const char *text, const char *end)
{
    while (text < end) {
        size_t len = (unsigned char)*text < 0x80 ? 1 : character_len(text, (size_t)(end - text));
        if (len)
            buf_add(out, text, len);
        else
            buf_add_str(out, "\xEF\xBF\xBD");
        text += len ? len : 1;
    }
}

void encoding_mend_last_line(struct buf *out)
{
    assert(out->len && out->data[out->len - 1] == '\n');
    const char *before = memrchr(out->data, '\n', out->len - 1);
    size_t start = before ? (size_t)(before + 1 - out->data) : 0;
    size_t len = out->len - start;
    if (utf8_is_valid(out->data + start, len))
        return;

    /* The position stays the last member. */
    char *line = mem_strndup(out->data + start, len);
    const char *position = strrchr(line, ',');
    buf_truncate(out, start);
    add_with_replacements(out, line, position);
    buf_add_str(out, ",\"raw\":\"");
    base64url_encode(out, line, len - 1);
    buf_add_char(out, '"');
    buf_add_str(out, position);
    free(line);
}
