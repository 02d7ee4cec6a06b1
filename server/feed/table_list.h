/* A list of table patterns as SQL arrays: the arguments of rowcast.feed_resolve(). */
#pragma once

#include "base/buf.h"
#include "base/settings.h"

struct table_list {
    struct buf schemas, names, options;
};

void table_list_init(struct table_list *list, const struct table_patterns *patterns);
void table_list_fini(struct table_list *list);
