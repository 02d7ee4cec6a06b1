#include "cli/watch/result.h"

#include "base/json_writer.h"

static struct watched_row row_of(struct json_span entry, bool fresh)
{
    struct json_span key = json_span_member(entry, "key");
    struct json_span row = json_span_member(entry, "row");
    return (struct watched_row){mem_strndup(key.at, key.len), mem_strndup(row.at, row.len), fresh};
}

static void row_fini(struct watched_row *row)
{
    free(row->key);
    free(row->json);
}

static int compare_spans(const void *left, const void *right)
{
    const struct json_span *a = left;
    const struct json_span *b = right;
    return a->len == b->len ? memcmp(a->at, b->at, a->len) : a->len < b->len ? -1 : 1;
}

static void drop_named_rows(struct watched_result *result, struct json_span patch)
{
    VEC(struct json_span) keys = {0};
    struct json_span item;
    struct json_cursor removed = json_span_enter(json_span_member(patch, "remove"));
    while (json_cursor_next_item(&removed, &item))
        VEC_PUSH(&keys, item);
    struct json_cursor put = json_span_enter(json_span_member(patch, "put"));
    while (json_cursor_next_item(&put, &item))
        VEC_PUSH(&keys, json_span_member(item, "key"));
    VEC_SORT(&keys, compare_spans);

    size_t kept = 0;
    VEC_EACH (row, &result->rows) {
        struct json_span key = {row->key, strlen(row->key)};
        row->fresh = false;
        if (keys.count && bsearch(&key, keys.items, keys.count, sizeof key, compare_spans))
            row_fini(row);
        else
            result->rows.items[kept++] = *row;
    }
    result->rows.count = kept;
    VEC_FINI(&keys);
}

static bool insert_put_rows(struct watched_result *result, struct json_span patch)
{
    struct json_cursor put = json_span_enter(json_span_member(patch, "put"));
    for (struct json_span entry; json_cursor_next_item(&put, &entry);) {
        size_t index = json_span_size(json_span_member(entry, "index"));
        size_t count = result->rows.count;
        if (index > count)
            return false;
        struct watched_row row = row_of(entry, true);
        VEC_PUSH(&result->rows, row);
        struct watched_row *place = result->rows.items + index;
        memmove(place + 1, place, (count - index) * sizeof row);
        *place = row;
    }
    return true;
}

bool watched_result_apply(struct watched_result *result, struct json_span message)
{
    if (json_span_is(json_span_member(message, "type"), "patch")) {
        drop_named_rows(result, message);
        return insert_put_rows(result, message);
    }
    watched_result_fini(result);
    struct json_cursor rows = json_span_enter(json_span_member(message, "rows"));
    for (struct json_span entry; json_cursor_next_item(&rows, &entry);)
        VEC_PUSH(&result->rows, row_of(entry, false));
    return true;
}

void watched_result_fini(struct watched_result *result)
{
    VEC_EACH (row, &result->rows)
        row_fini(row);
    VEC_FINI(&result->rows);
}

void watched_result_write_json(const struct watched_result *result, struct buf *out)
{
    json_begin_array(out, NULL);
    VEC_EACH (row, &result->rows)
        json_put_raw(out, NULL, row->json);
    json_end_array(out);
}
