/*
 * A multimap from a 64-bit hash to views. Its entries live inside their owners, because there is
 * one for every row that any view holds: uthash's would take twice the memory and only one view.
 *
 * It grows one slot at a time (linear hashing): to rehash a million rows at once would
 * stop the loop for a tenth of a second.
 */
#pragma once

#include "base/vec.h"

#include <stdint.h>

struct posting {
    struct posting *next, *prev;
    uint64_t hash;
    struct view *view;
};

/* A zeroed one is empty. It keeps its slots until it is empty again. */
struct postings {
    VEC(struct posting *) slots;
    size_t count;
};

/* `posting` has its hash and view set, and stays in place until it is removed. */
void postings_add(struct postings *postings, struct posting *posting);
void postings_remove(struct postings *postings, struct posting *posting);

const struct posting *postings_first(const struct postings *postings, uint64_t hash);
const struct posting *postings_next(const struct posting *posting);

#define POSTINGS_EACH(posting, postings, hash)                                        \
    for (const struct posting *(posting) = postings_first(postings, hash); (posting); \
         (posting) = postings_next(posting))
