#include "realtime/diff/patch.h"

#include "base/json_writer.h"
#include "query/refusal.h"

static struct update *update_new(bool replaces)
{
    struct update *update = mem_alloc(sizeof *update);
    *update = (struct update){.refs = 1, .replaces = replaces};
    return update;
}

struct update *update_ref(struct update *update)
{
    update->refs++;
    return update;
}

void update_unref(struct update *update)
{
    if (update && --update->refs == 0) {
        buf_fini(&update->members);
        free(update);
    }
}

static void add_entry(struct buf *out, const struct draft_row *row, const size_t *index)
{
    json_begin_object(out, NULL);
    json_put_text_len(out, "key", row->key, row->key_len);
    if (index)
        json_put_uint(out, "index", *index);
    json_put_raw_len(out, "row", row->json, row->json_len);
    json_end_object(out);
}

static struct update *encode_rows(const struct draft *draft)
{
    struct update *update = update_new(true);
    buf_reserve(&update->members, draft_json_bytes(draft) + draft->count * 32);
    json_begin_array(&update->members, "rows");
    for (size_t i = 0; i < draft->count; i++)
        add_entry(&update->members, &draft->rows[i], NULL);
    json_end_array(&update->members);
    return update;
}

/*
 * Marks the rows that subscribers can keep: the longest run of unchanged rows that are still in
 * their old order. Rows that were not read cannot be sent, and leaving out the moved ones ensures
 * that the run has them all.
 */
static void mark_kept(const struct result *result, struct draft *draft, bool *kept)
{
    size_t *tails = ARENA_NEW(&draft->arena, size_t, result->count);
    size_t *before = ARENA_NEW(&draft->arena, size_t, draft->count);
    size_t length = 0;
    for (size_t i = 0; i < draft->count; i++) {
        const struct draft_row *row = &draft->rows[i];
        if (!draft_row_is_unchanged(row) || row->moved)
            continue;
        size_t low = length && draft->rows[tails[length - 1]].held_at < row->held_at ? length : 0;
        for (size_t high = length; low < high;) {
            size_t middle = (low + high) / 2;
            if (draft->rows[tails[middle]].held_at < row->held_at)
                low = middle + 1;
            else
                high = middle;
        }
        before[i] = low ? tails[low - 1] : 0;
        tails[low] = i;
        length += low == length;
    }

    for (size_t i = length ? tails[length - 1] : 0; length--; i = before[i])
        kept[i] = true;
}

/* For each row of the result, whether the draft still has it. The caller frees the array. */
static bool *find_survivors(const struct result *result, const struct draft *draft)
{
    bool *survives = mem_alloc(result->count);
    for (size_t i = 0; i < draft->count; i++)
        if (draft->rows[i].held)
            survives[draft->rows[i].held_at] = true;
    return survives;
}

static void add_removals(struct buf *out, const struct result *result, const struct draft *draft)
{
    bool *survives = find_survivors(result, draft);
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

static void add_puts(struct buf *out, const struct result *result, struct draft *draft)
{
    bool *kept = ARENA_NEW(&draft->arena, bool, draft->count);
    mark_kept(result, draft, kept);

    size_t start = out->len;
    for (size_t i = 0; i < draft->count; i++) {
        if (kept[i])
            continue;
        if (out->len == start)
            json_begin_array(out, "put");
        add_entry(out, &draft->rows[i], &i);
    }
    if (out->len > start)
        json_end_array(out);
}

static bool looks_the_same(const struct result *result, const struct draft *draft)
{
    for (size_t i = 0; i < draft->count; i++)
        if (!draft_row_is_unchanged(&draft->rows[i]) || draft->rows[i].held_at != i)
            return false;
    return draft->count == result->count;
}

static struct update *encode_patch(const struct result *result, struct draft *draft)
{
    if (looks_the_same(result, draft))
        return NULL;
    struct update *update = update_new(false);
    add_removals(&update->members, result, draft);
    add_puts(&update->members, result, draft);
    return update;
}

bool diff_encode(struct diff *diff, const struct result *result, const struct settings *settings,
                 struct error *err)
{
    struct draft *draft = &diff->draft;
    if (draft->count > (size_t)settings->max_rows)
        return refusal_too_many_rows(settings, err);
    if (draft_json_bytes(draft) > (size_t)settings->max_result_bytes)
        return refusal_too_large(settings, err);

    diff->rows = diff->wants_rows ? encode_rows(draft) : NULL;
    diff->patch = diff->wants_patch ? encode_patch(result, draft) : NULL;
    result_prepare(draft);
    return true;
}

void diff_fini(struct diff *diff)
{
    draft_fini(&diff->draft);
    update_unref(diff->rows);
    update_unref(diff->patch);
}
