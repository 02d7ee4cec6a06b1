#include "cdc/echo.h"

#include "base/hash.h"
#include "base/metrics.h"

struct written_row {
    bool echoed;
    UT_hash_handle hh;
};

struct written_rows {
    struct written_row *index;
    struct buf name; /* of the row that was last looked for */
    struct arena arena;
};

#define EACH_KEY(key, change)                                                             \
    for (const char *(key) = (change)->keys; (key) < (change)->keys + (change)->keys_len; \
         (key) += strlen(key) + 1)

static struct written_row *find_row(struct written_rows *rows, const struct change *change,
                                    const char *key)
{
    buf_truncate(&rows->name, 0);
    buf_add(&rows->name, &change->transaction, sizeof change->transaction);
    buf_add(&rows->name, &change->table, sizeof change->table);
    buf_add_str(&rows->name, key);
    struct written_row *row;
    HASH_FIND(hh, rows->index, rows->name.data, rows->name.len, row);
    return row;
}

static void add_rows(struct written_rows *rows, const struct change *change)
{
    EACH_KEY(key, change)
    {
        if (find_row(rows, change, key))
            continue;
        struct written_row *row = ARENA_NEW(&rows->arena, struct written_row, 1);
        const char *name = arena_copy(&rows->arena, rows->name.data, rows->name.len);
        HASH_ADD_KEYPTR(hh, rows->index, name, rows->name.len, row);
    }
}

static void mark_echoes(struct written_rows *rows, const struct change *change)
{
    EACH_KEY(key, change)
    {
        struct written_row *row = find_row(rows, change, key);
        if (row)
            row->echoed = true;
    }
}

static void drop_echoed_keys(struct written_rows *rows, struct change *change)
{
    size_t kept = 0;
    for (size_t at = 0, size; at < change->keys_len; at += size) {
        const char *key = change->keys + at;
        const struct written_row *row = find_row(rows, change, key);
        size = strlen(key) + 1;
        if (row && row->echoed) {
            change->key_count--;
            metric_add(METRIC_ECHOES, 1);
        } else {
            memmove(change->keys + kept, key, size);
            kept += size;
        }
    }
    change->keys_len = kept;
}

struct change *echoes_remove(struct change *from_api, const struct change *captured)
{
    if (!from_api)
        return NULL;

    struct written_rows rows = {0};
    for (const struct change *change = from_api; change; change = change->next)
        add_rows(&rows, change);
    for (; captured; captured = captured->next)
        mark_echoes(&rows, captured);

    for (struct change **link = &from_api, *change; (change = *link);) {
        drop_echoed_keys(&rows, change);
        if (change->key_count) {
            link = &change->next;
        } else {
            *link = change->next;
            free(change);
        }
    }

    HASH_CLEAR(hh, rows.index);
    buf_fini(&rows.name);
    arena_fini(&rows.arena);
    return from_api;
}
