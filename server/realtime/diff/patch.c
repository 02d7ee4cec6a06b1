#include "realtime/diff/patch.h"

#include "base/json_writer.h"

static void add_entry(struct buf *out, const struct draft_row *row, const size_t *index,
                      bool by_columns)
{
    json_begin_object(out, NULL);
    json_put_text_len(out, "key", row->key, row->key_len);
    if (index)
        json_put_uint(out, "index", *index);

    struct json_span json = {row->json, row->json_len};
    if (!by_columns || !row->held ||
        !columns_put_changed(out, json, row->columns, held_row_columns(row->held)))
        json_put_raw_len(out, "row", json.at, json.len);
    json_end_object(out);
}

struct update *patch_encode_rows(const struct draft *draft)
{
    struct update *update = update_new(UPDATE_ROWS);
    buf_reserve(&update->members, draft_json_bytes(draft) + draft->count * 32);
    json_begin_array(&update->members, "rows");
    for (size_t i = 0; i < draft->count; i++)
        add_entry(&update->members, &draft->rows[i], NULL, false);
    json_end_array(&update->members);
    return update;
}

/*
 * `held_at` says where the client holds each of `count` rows. It can keep the longest run of them
 * that is still in its old order; the others become NOT_HELD. Returns the run's length.
 */
static size_t keep_longest_run(size_t *held_at, size_t count)
{
    size_t *tails = mem_resize(NULL, count, 2 * sizeof *tails);
    size_t *before = tails + count;
    size_t length = 0;
    for (size_t i = 0; i < count; i++) {
        if (held_at[i] == NOT_HELD)
            continue;
        size_t low = length && held_at[tails[length - 1]] < held_at[i] ? length : 0;
        for (size_t high = length; low < high;) {
            size_t middle = (low + high) / 2;
            if (held_at[tails[middle]] < held_at[i])
                low = middle + 1;
            else
                high = middle;
        }
        before[i] = low ? tails[low - 1] : NOT_HELD;
        tails[low] = i;
        length += low == length;
    }

    size_t kept = length ? tails[length - 1] : NOT_HELD;
    for (size_t i = count; i--;) {
        if (i == kept)
            kept = before[i];
        else
            held_at[i] = NOT_HELD;
    }
    free(tails);
    return length;
}

static void add_puts(struct buf *out, const struct draft *draft, const size_t *kept_at,
                     bool by_columns)
{
    size_t start = out->len;
    for (size_t i = 0; i < draft->count; i++) {
        if (kept_at[i] != NOT_HELD)
            continue;
        if (out->len == start)
            json_begin_array(out, "put");
        add_entry(out, &draft->rows[i], &i, by_columns);
    }
    if (out->len > start)
        json_end_array(out);
}

static void add_removals(struct buf *out, const struct result *result, const struct draft *draft)
{
    bool *survives = mem_alloc(result->count);
    for (size_t i = 0; i < draft->count; i++)
        if (draft->rows[i].held)
            survives[draft->rows[i].held_at] = true;

    for (size_t at = 0; at < result->count; at++) {
        if (survives[at])
            continue;
        if (!out->len)
            json_begin_array(out, "remove");
        json_put_text_len(out, NULL, result->rows[at]->key_and_place, result->rows[at]->key_len);
    }
    if (out->len)
        json_end_array(out);
    free(survives);
}

static bool looks_the_same(const struct result *result, const struct draft *draft)
{
    for (size_t i = 0; i < draft->count; i++)
        if (!draft_row_is_unchanged(&draft->rows[i]) || draft->rows[i].held_at != i)
            return false;
    return draft->count == result->count;
}

struct update *patch_encode(const struct result *result, const struct draft *draft, bool by_columns)
{
    if (looks_the_same(result, draft))
        return NULL;

    /* Rows that were not read cannot be sent. Without the moved ones, the run has them all. */
    size_t *kept_at = mem_resize(NULL, draft->count, sizeof *kept_at);
    for (size_t i = 0; i < draft->count; i++) {
        const struct draft_row *row = &draft->rows[i];
        kept_at[i] = draft_row_is_unchanged(row) && !row->moved ? row->held_at : NOT_HELD;
    }
    keep_longest_run(kept_at, draft->count);

    struct update *update = update_new(UPDATE_PATCH);
    add_removals(&update->members, result, draft);
    add_puts(&update->members, draft, kept_at, by_columns);
    free(kept_at);
    return update;
}

/* The client's keys are not known, so the rows that go are named by their positions. */
static void add_drops(struct buf *out, size_t held_count, const size_t *kept_at, size_t count)
{
    size_t at = 0;
    json_begin_array(out, "drop");
    for (size_t i = 0; i <= count; i++) {
        size_t next_kept = i < count ? kept_at[i] : held_count;
        if (next_kept == NOT_HELD)
            continue;
        for (; at < next_kept; at++)
            json_put_uint(out, NULL, at);
        at++;
    }
    json_end_array(out);
}

struct update *patch_encode_resumed(const struct resume *resume, const struct draft *draft)
{
    size_t *kept_at = resume_find_rows(resume, draft);
    size_t kept = keep_longest_run(kept_at, draft->count);

    struct update *update = kept ? update_new(UPDATE_RESUMED) : NULL;
    if (kept && kept < resume->count)
        add_drops(&update->members, resume->count, kept_at, draft->count);
    if (kept)
        add_puts(&update->members, draft, kept_at, false);
    free(kept_at);
    return update;
}
