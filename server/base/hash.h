/* Hashing and uthash, seeded per process because clients choose many of the keys. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

uint64_t hash_bytes(const void *data, size_t len);

/* Folds `data` into an earlier hash; order matters. */
uint64_t hash_more(uint64_t hash, const void *data, size_t len);

static inline uint64_t hash_str(const char *text)
{
    return hash_bytes(text, strlen(text));
}

uint64_t random_u64(void);

#define HASH_FUNCTION(key, len, hash) ((hash) = (unsigned)hash_bytes(key, len))
#include <uthash.h>

/* Empties a table whose items need nothing but free(). */
#define HASH_FREE_ALL(head)                          \
    do {                                             \
        __typeof__(head) item_ = (head);             \
        HASH_CLEAR(hh, head);                        \
        while (item_) {                              \
            __typeof__(head) next_ = item_->hh.next; \
            free(item_);                             \
            item_ = next_;                           \
        }                                            \
    } while (0)
