#include "realtime/route/postings.h"

/* The highest power of two in `number`, which is not 0. */
static size_t top_bit(size_t number)
{
    return (size_t)1 << (63 - __builtin_clzll(number));
}

static struct posting **slot_of(const struct postings *postings, uint64_t hash)
{
    size_t top = top_bit(postings->slots.count);
    size_t at = hash & (2 * top - 1);
    return &postings->slots.items[at < postings->slots.count ? at : at - top];
}

static void link_in(struct postings *postings, struct posting *posting)
{
    struct posting **slot = slot_of(postings, posting->hash);
    posting->prev = NULL;
    posting->next = *slot;
    if (*slot)
        (*slot)->prev = posting;
    *slot = posting;
}

static void move_chain(struct postings *postings, struct posting **slot)
{
    struct posting *posting = *slot;
    *slot = NULL;
    for (struct posting *next; posting; posting = next) {
        next = posting->next;
        link_in(postings, posting);
    }
}

static void add_slot(struct postings *postings)
{
    size_t at = postings->slots.count;
    VEC_PUSH(&postings->slots, NULL);
    if (at)
        move_chain(postings, &postings->slots.items[at - top_bit(at)]);
}

void postings_add(struct postings *postings, struct posting *posting)
{
    if (++postings->count > postings->slots.count)
        add_slot(postings);
    link_in(postings, posting);
}

void postings_remove(struct postings *postings, struct posting *posting)
{
    *(posting->prev ? &posting->prev->next : slot_of(postings, posting->hash)) = posting->next;
    if (posting->next)
        posting->next->prev = posting->prev;
    if (--postings->count == 0)
        VEC_FINI(&postings->slots);
}

static const struct posting *skip_to(const struct posting *posting, uint64_t hash)
{
    while (posting && posting->hash != hash)
        posting = posting->next;
    return posting;
}

const struct posting *postings_first(const struct postings *postings, uint64_t hash)
{
    return postings->count ? skip_to(*slot_of(postings, hash), hash) : NULL;
}

const struct posting *postings_next(const struct posting *posting)
{
    return skip_to(posting->next, posting->hash);
}
