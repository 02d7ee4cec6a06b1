#include "realtime/result.h"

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
    return !row->json || (draft_row_is_unchanged(row) && draft_row_stays_in_place(row) &&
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
