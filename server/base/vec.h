/* Typed growable arrays. A zeroed one is empty; pushing may move the items. */
#pragma once

#include "base/mem.h"

#define VEC(type)          \
    struct {               \
        type *items;       \
        size_t count, cap; \
    }

static inline void *vec_make_room(void *items, size_t count, size_t *cap, size_t item_size)
{
    if (items && count < *cap)
        return items;
    *cap = count ? count * 2 : 4;
    return mem_resize(items, *cap, item_size);
}

#define VEC_PUSH(vec, ...)                                                 \
    ((vec)->items = vec_make_room((vec)->items, (vec)->count, &(vec)->cap, \
                                  sizeof(__typeof__(*(vec)->items))),      \
     (vec)->items[(vec)->count++] = (__VA_ARGS__))

/* `item` points at each element in turn. */
#define VEC_EACH(item, vec)                                \
    for (__typeof__(*(vec)->items) *(item) = (vec)->items; \
         (item) && (item) < (vec)->items + (vec)->count; (item)++)

#define VEC_SORT(vec, compare)                                                           \
    ((vec)->count > 1                                                                    \
         ? qsort((vec)->items, (vec)->count, sizeof(__typeof__(*(vec)->items)), compare) \
         : (void)0)

#define VEC_FINI(vec) (free((vec)->items), (vec)->items = NULL, (vec)->count = (vec)->cap = 0)
