#include "cdc/change.h"

#include <string.h>

struct change *change_copy(const struct change *change)
{
    struct change *copy = mem_alloc(sizeof *change + change->keys_len);
    memcpy(copy, change, sizeof *change + change->keys_len);
    copy->next = NULL;
    return copy;
}

struct change *changes_copy(const struct change *changes)
{
    struct change *copies = NULL;
    for (struct change **end = &copies; changes; changes = changes->next, end = &(*end)->next)
        *end = change_copy(changes);
    return copies;
}

bool changes_are_equal(const struct change *a, const struct change *b)
{
    for (; a && b; a = a->next, b = b->next)
        if (a->table != b->table || a->kind != b->kind || a->keys_len != b->keys_len ||
            memcmp(a->keys, b->keys, a->keys_len) != 0)
            return false;
    return !a && !b;
}

void changes_free(struct change *changes)
{
    for (struct change *next; changes; changes = next) {
        next = changes->next;
        free(changes);
    }
}
