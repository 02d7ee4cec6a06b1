/* Allocation. Inputs are capped before they are stored, so exhausted memory ends the process. */
#pragma once

#include <stddef.h>
#include <stdlib.h>

#define MUST_CHECK __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define NEVER_NULL __attribute__((returns_nonnull))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

/* Zeroed. Release all of these with free(). */
NEVER_NULL void *mem_alloc(size_t size);
NEVER_NULL void *mem_resize(void *memory, size_t count, size_t item_size);
NEVER_NULL char *mem_strdup(const char *text);
NEVER_NULL char *mem_strndup(const char *text, size_t len);
