#include "feed/encoding.h"

#include "base/base64url.h"
#include "base/hash.h"
#include "base/json_writer.h"
#include "base/quote.h"
#include "base/utf8.h"
#include "base/vec.h"

#include <assert.h>

static const char replacement[] = "\xEF\xBF\xBD";

struct character {
    char bytes[4];
    char utf8[9]; /* EUC_JIS_2004 has characters that are two of Unicode's */
    bool exact;   /* it converts back to `bytes` */
    UT_hash_handle hh;
};

bool encoding_is(const PGconn *conn, const char *name)
{
    const char *own = PQparameterStatus(conn, "server_encoding");
    return own && strcmp(own, name) == 0;
}

/* A pooler carries this setting from one transaction to the next. */
bool encoding_stop_converting(PGconn *conn, struct error *err)
{
    return encoding_is(conn, "UTF8") ||
           db_run(conn,
                  "SELECT pg_catalog.set_config('client_encoding',"
                  " pg_catalog.current_setting('server_encoding'), false)",
                  err);
}

void encoding_add_bytea(struct buf *out, const char *bytes, size_t len)
{
    static const char digits[] = "0123456789abcdef";
    buf_add_str(out, "\\x");
    for (const unsigned char *c = (const unsigned char *)bytes; len--; c++)
        buf_add(out, (char[]){digits[*c >> 4], digits[*c & 15]}, 2);
}

void encoding_read_bytea(struct buf *out, const char *bytea)
{
    size_t len = 0;
    unsigned char *bytes = PQunescapeBytea((const unsigned char *)bytea, &len);
    assert(bytes);
    buf_add(out, bytes, len);
    PQfreemem(bytes);
}

void encoding_init(struct encoding *encoding, PGconn *conn)
{
    int id = pg_char_to_encoding(PQparameterStatus(conn, "server_encoding"));
    *encoding =
        (struct encoding){encoding_is(conn, "UTF8") ? NULL : pg_encoding_to_char(id), conn, NULL};
}

void encoding_fini(struct encoding *encoding)
{
    HASH_FREE_ALL(encoding->characters);
}

/* No encoding that a database can have uses an ASCII byte inside another character. */
static const char *skip_ascii(const char *at, const char *end)
{
    while (at < end && (unsigned char)*at < 0x80)
        at++;
    return at;
}

static size_t character_len(int id, const char *at, const char *end)
{
    size_t len = (size_t)PQmblen(at, id);
    return len <= (size_t)(end - at) ? len : 1;
}

static struct character *find_character(const struct encoding *encoding, const char *at, size_t len)
{
    struct character *character;
    HASH_FIND(hh, encoding->characters, at, len, character);
    return character;
}

static bool ask_about(PGconn *conn, struct character **characters, size_t count, struct error *err)
{
    enum { UTF8, EXACT };
    struct buf array = {0};
    struct buf item = {0};
    buf_add_str(&array, "{}");
    for (size_t i = 0; i < count; i++) {
        buf_truncate(&item, 0);
        encoding_add_bytea(&item, characters[i]->bytes, characters[i]->hh.keylen);
        quote_array_append(&array, item.data);
    }

    PGresult *rows = db_query_pinned(conn,
                                     "SELECT utf8, exact FROM unnest($1::bytea[]) WITH ORDINALITY"
                                     " c (bytes, n), rowcast.feed_to_utf8(bytes) ORDER BY n",
                                     PARAMS(array.data), err);
    for (int row = 0; row < PQntuples(rows); row++) {
        buf_truncate(&item, 0);
        encoding_read_bytea(&item, PQgetvalue(rows, row, UTF8));
        assert(item.len < sizeof characters[row]->utf8);
        memcpy(characters[row]->utf8, item.data, item.len);
        characters[row]->exact = db_flag(rows, row, EXACT);
    }

    buf_fini(&array);
    buf_fini(&item);
    return db_ok(rows);
}

static bool learn_characters(struct encoding *encoding, const char *at, const char *end,
                             struct error *err)
{
    int id = pg_char_to_encoding(encoding->name);
    VEC(struct character *) met = {0};
    for (size_t len; (at = skip_ascii(at, end)) < end; at += len) {
        len = character_len(id, at, end);
        if (find_character(encoding, at, len))
            continue;

        struct character *character = mem_alloc(sizeof *character);
        assert(len <= sizeof character->bytes);
        memcpy(character->bytes, at, len);
        HASH_ADD_KEYPTR(hh, encoding->characters, character->bytes, len, character);
        VEC_PUSH(&met, character);
    }

    bool ok = !met.count || ask_about(encoding->conn, met.items, met.count, err);
    VEC_FINI(&met);
    return ok;
}

/* Returns whether it converts back. SQL_ASCII has no `characters`: what is UTF-8 there stays. */
static bool add_converted(const struct encoding *encoding, struct buf *out, const char *at,
                          const char *end)
{
    int id = pg_char_to_encoding(encoding->characters ? encoding->name : "UTF8");
    bool exact = true;
    while (at < end) {
        const char *other = skip_ascii(at, end);
        buf_add(out, at, (size_t)(other - at));
        if ((at = other) == end)
            break;

        size_t len = character_len(id, at, end);
        if (encoding->characters) {
            const struct character *character = find_character(encoding, at, len);
            buf_add_str(out, *character->utf8 ? character->utf8 : replacement);
            exact &= character->exact;
        } else if (utf8_is_valid(at, len)) {
            buf_add(out, at, len);
        } else {
            buf_add_str(out, replacement);
            exact = false;
            len = 1;
        }
        at += len;
    }
    return exact;
}

/* The position stays the last member. */
static void convert_line(const struct encoding *encoding, struct buf *out, const char *line,
                         size_t len)
{
    const char *position = memrchr(line, ',', len);
    assert(position);
    if (!add_converted(encoding, out, line, position)) {
        struct buf raw = {0};
        base64url_encode(&raw, line, len);
        json_put_text(out, "raw", raw.data);
        json_put_text(out, "encoding", encoding->name);
        buf_fini(&raw);
    }
    buf_add(out, position, (size_t)(line + len + 1 - position));
}

bool encoding_convert(struct encoding *encoding, struct buf *lines, struct error *err)
{
    const char *line = buf_str(lines);
    const char *end = line + lines->len;
    if (!encoding->name || skip_ascii(line, end) == end)
        return true;
    if (strcmp(encoding->name, "SQL_ASCII") != 0 && !learn_characters(encoding, line, end, err))
        return false;

    struct buf converted = {0};
    for (const char *feed; (feed = memchr(line, '\n', (size_t)(end - line))); line = feed + 1)
        convert_line(encoding, &converted, line, (size_t)(feed - line));
    buf_fini(lines);
    *lines = converted;
    return true;
}
