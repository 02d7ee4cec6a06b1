#include "realtime/edition.h"

#include "base/quote.h"
#include "query/refusal.h"

static void add_entry(struct buf *out, const struct draft_row *row, const size_t *index)
{
    buf_add_str(out, out->data[out->len - 1] == '[' ? "{\"key\":" : ",{\"key\":");
    quote_json(out, row->key, row->key_len);
    if (index) {
        buf_add_str(out, ",\"index\":");
        buf_add_uint(out, *index);
    }
    buf_add_str(out, ",\"row\":");
    buf_add(out, row->json, row->json_len);
    buf_add_char(out, '}');
}

static struct update *encode_rows(const struct draft *draft)
{
    struct update *update = update_new(true);
    buf_reserve(&update->members, draft_json_bytes(draft) + draft->count * 32);
    buf_add_str(&update->members, "\"rows\":[");
    for (size_t i = 0; i < draft->count; i++)
        add_entry(&update->members, &draft->rows[i], NULL);
    buf_add_char(&update->members, ']');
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
        buf_add_str(out, out->len ? "," : "\"remove\":[");
        quote_json(out, result->rows[at]->key_and_place, result->rows[at]->key_len);
    }
    if (out->len)
        buf_add_char(out, ']');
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
            buf_add_str(out, start ? ",\"put\":[" : "\"put\":[");
        add_entry(out, &draft->rows[i], &i);
    }
    if (out->len > start)
        buf_add_char(out, ']');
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

bool edition_encode(struct edition *edition, const struct result *result,
                    const struct settings *settings, struct error *err)
{
    struct draft *draft = &edition->draft;
    if (draft->count > (size_t)settings->max_rows)
        return refusal_too_many_rows(settings, err);
    if (draft_json_bytes(draft) > (size_t)settings->max_result_bytes)
        return refusal_too_large(settings, err);
    edition->rows = edition->wants_rows ? encode_rows(draft) : NULL;
    edition->patch = edition->wants_patch ? encode_patch(result, draft) : NULL;
    result_prepare(draft);
    return true;
}

void edition_fini(struct edition *edition)
{
    draft_fini(&edition->draft);
    update_unref(edition->rows);
    update_unref(edition->patch);
}
