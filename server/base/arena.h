/* Memory that is released all at once. A zeroed arena is empty; what it gives out is zeroed. */
#pragma once

#include "base/buf.h"

struct arena {
    struct arena_block *blocks;
    size_t bytes; /* taken from the system so far */
};

NEVER_NULL void *arena_alloc(struct arena *arena, size_t size);
NEVER_NULL void *arena_copy(struct arena *arena, const void *data, size_t size);
NEVER_NULL char *arena_strdup(struct arena *arena, const char *text);
NEVER_NULL char *arena_strndup(struct arena *arena, const char *text, size_t len);
NEVER_NULL PRINTF_LIKE(2) char *arena_printf(struct arena *arena, const char *format, ...);

/* Moves the text into the arena, and leaves `text` empty. */
NEVER_NULL char *arena_take(struct arena *arena, struct buf *text);

/* Leaves the arena empty and usable. */
void arena_fini(struct arena *arena);

#define ARENA_NEW(arena, type, count) ((type *)arena_alloc(arena, sizeof(type) * (count)))
