/*
 * For clang-tidy alone (see .clang-tidy). Its analyzer does not know the invariants of uthash's
 * lists and tables, and reports a removal from a broken one. Here a removal is a call that it
 * cannot see into, so its checks for null and freed pointers stay useful everywhere else.
 */
#pragma once

#include "base/hash.h"

#include <utlist.h>

void opaque_remove(void *head, const void *item);

#undef DL_DELETE2
#define DL_DELETE2(head, item, prev, next) opaque_remove((void *)&(head), item)

#undef HASH_DELETE
#define HASH_DELETE(handle, head, item) opaque_remove((void *)&(head), item)
