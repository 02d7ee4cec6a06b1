#include "realtime/postings.h"

#include "base/mem.h"

enum { FEWEST_SLOTS = 64 };

static void link_in(struct postings *postings, struct posting *posting)
{
    struct posting **slot = &postings->slots[posting->hash & (postings->slot_count - 1)];
    posting->next = *slot;
    posting->link = slot;
    if (*slot)
        (*slot)->link = &posting->next;
    *slot = posting;
}

static void resize(struct postings *postings, size_t slot_count)
{
    struct postings old = *postings;
    postings->slots = mem_alloc(slot_count * sizeof(struct posting *));
    postings->slot_count = slot_count;
    for (size_t i = 0; i < old.slot_count; i++) {
        for (struct posting *posting = old.slots[i], *next; posting; posting = next) {
            next = posting->next;
            link_in(postings, posting);
        }
    }
    free(old.slots);
}

void postings_add(struct postings *postings, struct posting *posting)
{
    if (postings->count >= postings->slot_count)
        resize(postings, postings->slot_count ? postings->slot_count * 2 : FEWEST_SLOTS);
    link_in(postings, posting);
    postings->count++;
}

void postings_remove(struct postings *postings, struct posting *posting)
{
    *posting->link = posting->next;
    if (posting->next)
        posting->next->link = posting->link;
    if (--postings->count == 0) {
        free(postings->slots);
        *postings = (struct postings){0};
    } else if (postings->slot_count > FEWEST_SLOTS && postings->count < postings->slot_count / 8) {
        resize(postings, postings->slot_count / 2);
    }
}

static const struct posting *skip_to(const struct posting *posting, uint64_t hash)
{
    while (posting && posting->hash != hash)
        posting = posting->next;
    return posting;
}

const struct posting *postings_first(const struct postings *postings, uint64_t hash)
{
    if (!postings->slots)
        return NULL;
    return skip_to(postings->slots[hash & (postings->slot_count - 1)], hash);
}

const struct posting *postings_next(const struct posting *posting)
{
    return skip_to(posting->next, posting->hash);
}
