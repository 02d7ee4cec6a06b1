#include "realtime/result.h"

static size_t held_size(size_t key_len, size_t place_len)
{
    return offsetof(struct held_row, key_and_place) + key_len + place_len;
}

static struct held_row *hold(const struct draft_row *row)
{
    struct held_row *held = mem_resize(NULL, 1, held_size(row->key_len, row->place_len));
    held->posting = (struct posting){.hash = row->key_hash};
    held->digest = row->digest;
    held->json_len = row->json_len;
    held->key_len = row->key_len;
    held->place_len = row->place_len;
    memcpy(held->key_and_place, row->key, row->key_len);
    memcpy(held->key_and_place + row->key_len, row->place, row->place_len);
    return held;
}

static bool is_held_already(const struct draft_row *row)
{
    return !row->json || (draft_row_is_unchanged(row) && draft_row_stays_in_place(row) &&
                          row->held->posting.hash == row->key_hash);
}

void result_prepare(struct draft *draft)
{
    enum { OVERHEAD_BYTES = 32 }; /* malloc's, and a pointer each in `rows` and in the holders */
    struct result *next = &draft->next;
    next->rows = mem_resize(NULL, draft->count, sizeof(struct held_row *));
    next->repeats_keys = draft->repeats_keys;
    for (struct draft_row *row = draft->rows; row < draft->rows + draft->count; row++) {
        row->is_new = !is_held_already(row);
        struct held_row *held = row->is_new ? hold(row) : row->held;
        next->rows[next->count++] = held;
        next->bytes += held_size(held->key_len, held->place_len) + OVERHEAD_BYTES;
    }
}

void result_commit(struct result *result, struct draft *draft, struct postings *holders,
                   struct view *view)
{
    for (size_t i = 0; i < draft->count; i++) {
        if (draft->rows[i].is_new) {
            draft->next.rows[i]->posting.view = view;
            postings_add(holders, &draft->next.rows[i]->posting);
        } else {
            result->rows[draft->rows[i].held_at] = NULL;
        }
    }
    result_fini(result, holders);
    *result = draft->next;
    draft->next = (struct result){0};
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
