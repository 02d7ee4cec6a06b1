#include "realtime/result.h"

#include "base/quote.h"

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

struct update *result_encode_rows(const struct draft *draft)
{
    struct update *update = update_new(true);
    buf_reserve(&update->members, draft_json_bytes(draft) + draft->count * 32);
    buf_add_str(&update->members, "\"rows\":[");
    for (size_t i = 0; i < draft->count; i++)
        add_entry(&update->members, &draft->rows[i], NULL);
    buf_add_char(&update->members, ']');
    return update;
}

static bool is_unchanged(const struct draft_row *row)
{
    return row->held && (!row->json || row->digest == row->held->digest);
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
        if (!is_unchanged(row) || row->moved)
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
        if (!is_unchanged(&draft->rows[i]) || draft->rows[i].held_at != i)
            return false;
    return draft->count == result->count;
}

struct update *result_encode_patch(const struct result *result, struct draft *draft)
{
    if (looks_the_same(result, draft))
        return NULL;
    struct update *update = update_new(false);
    add_removals(&update->members, result, draft);
    add_puts(&update->members, result, draft);
    return update;
}

static size_t held_size(size_t key_len, size_t place_len)
{
    return offsetof(struct held_row, key_and_place) + key_len + place_len;
}

static struct held_row *hold(const struct draft_row *row, struct postings *holders,
                             struct view *view)
{
    struct held_row *held = mem_resize(NULL, 1, held_size(row->key_len, row->place_len));
    held->posting = (struct posting){.hash = row->key_hash, .view = view};
    held->digest = row->digest;
    held->json_len = row->json_len;
    held->key_len = row->key_len;
    held->place_len = row->place_len;
    memcpy(held->key_and_place, row->key, row->key_len);
    memcpy(held->key_and_place + row->key_len, row->place, row->place_len);
    postings_add(holders, &held->posting);
    return held;
}

static bool is_held_already(const struct draft_row *row)
{
    return !row->json || (is_unchanged(row) && draft_row_stays_in_place(row) &&
                          row->held->posting.hash == row->key_hash);
}

void result_commit(struct result *result, const struct draft *draft, struct postings *holders,
                   struct view *view)
{
    enum { OVERHEAD_BYTES = 32 }; /* malloc's, and a pointer each in `rows` and in `holders` */
    struct result next = {.rows = mem_resize(NULL, draft->count, sizeof(struct held_row *)),
                          .repeats_keys = draft->repeats_keys};
    for (const struct draft_row *row = draft->rows; row < draft->rows + draft->count; row++) {
        bool is_kept = is_held_already(row);
        struct held_row *held = is_kept ? row->held : hold(row, holders, view);
        if (is_kept)
            result->rows[row->held_at] = NULL;
        next.rows[next.count++] = held;
        next.bytes += held_size(held->key_len, held->place_len) + OVERHEAD_BYTES;
    }
    result_fini(result, holders);
    *result = next;
}

void result_fini(struct result *result, struct postings *holders)
{
    for (size_t at = 0; at < result->count; at++) {
        if (result->rows[at])
            postings_remove(holders, &result->rows[at]->posting);
        free(result->rows[at]);
    }
    free(result->rows);
    *result = (struct result){0};
}
