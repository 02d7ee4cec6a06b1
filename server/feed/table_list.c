#include "feed/table_list.h"

#include "base/quote.h"

void table_list_init(struct table_list *list, const struct table_patterns *patterns)
{
    *list = (struct table_list){0};
    buf_add_str(&list->schemas, "{}");
    buf_add_str(&list->names, "{}");
    buf_add_str(&list->options, "{}");
    for (size_t i = 0; i < patterns->count; i++) {
        const struct table_pattern *pattern = &patterns->items[i];
        quote_array_append(&list->schemas, pattern->schema);
        quote_array_append(&list->names, pattern->name);
        quote_array_append(&list->options, pattern->option ? pattern->option : "full");
    }
}

void table_list_fini(struct table_list *list)
{
    buf_fini(&list->schemas);
    buf_fini(&list->names);
    buf_fini(&list->options);
}
