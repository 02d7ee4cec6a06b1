#include "realtime/diff/columns.h"

#include "base/hash.h"
#include "base/json_writer.h"
#include "base/vec.h"
#include "realtime/route/postings.h"

/* PostgreSQL's own limit. A function may return an object with more members. */
enum { MAX_COLUMNS = 1664 };

struct column_digests columns_digest(struct json_span row, struct arena *arena)
{
    if (row.len < MIN_WIDE_ROW_BYTES || *row.at != '{')
        return (struct column_digests){0};

    uint64_t digests[1 + MAX_COLUMNS];
    uint16_t count = 1;
    digests[0] = 0;
    const char *separator = row.at;
    struct json_cursor cursor = json_span_enter(row);
    for (struct json_span name, value; json_cursor_next_member(&cursor, &name, &value);) {
        /* Clients join members with bare commas, so white space between them would be lost. */
        if (count > MAX_COLUMNS || name.at != separator + 1 || value.at != name.at + name.len + 1)
            return (struct column_digests){0};
        digests[0] = hash_more(digests[0], name.at, name.len);
        digests[count++] = hash_bytes(value.at, value.len);
        separator = value.at + value.len;
    }
    if (separator != row.at + row.len - 1)
        return (struct column_digests){0};

    size_t size = count * sizeof *digests;
    return (struct column_digests){memcpy(arena_alloc(arena, size), digests, size), count};
}

static bool agree_at(struct column_digests a, struct column_digests b, size_t index)
{
    size_t at = index * sizeof(uint64_t);
    return memcmp(a.bytes + at, b.bytes + at, sizeof(uint64_t)) == 0;
}

/* A name must say which column is meant: select=a:x,a:y repeats one, and an escape could hide that.
 */
static bool names_are_distinct(struct json_span row)
{
    VEC(uint64_t) hashes = {0};
    bool distinct = true;
    struct json_cursor cursor = json_span_enter(row);
    for (struct json_span name, value; json_cursor_next_member(&cursor, &name, &value);) {
        distinct &= !memchr(name.at, '\\', name.len);
        VEC_PUSH(&hashes, hash_bytes(name.at, name.len));
    }

    VEC_SORT(&hashes, compare_hashes);
    for (size_t i = 1; i < hashes.count; i++)
        distinct &= hashes.items[i] != hashes.items[i - 1];
    VEC_FINI(&hashes);
    return distinct;
}

bool columns_put_changed(struct buf *out, struct json_span row, struct column_digests now,
                         struct column_digests before)
{
    if (!now.count || now.count != before.count || !agree_at(now, before, 0) ||
        !names_are_distinct(row))
        return false;

    json_begin_object(out, "set");
    size_t index = 1;
    struct json_cursor cursor = json_span_enter(row);
    for (struct json_span name, value; json_cursor_next_member(&cursor, &name, &value); index++)
        if (!agree_at(now, before, index))
            json_put_raw_len(out, NULL, name.at, name.len + 1 + value.len);
    json_end_object(out);
    return true;
}
