#include "feed/shape.h"

#include "base/hash.h"
#include "base/quote.h"
#include "feed/record.h"

void shape_init(struct shape *shape, const char *schema, const char *table,
                const char *columns_json)
{
    *shape = (struct shape){.columns_json = mem_strdup(columns_json)};
    buf_add_str(&shape->source, ",\"source\":{\"schema\":");
    quote_json_str(&shape->source, schema);
    buf_add_str(&shape->source, ",\"table\":");
    quote_json_str(&shape->source, table);
    shape->digest = hash_more(hash_str(columns_json), shape->source.data, shape->source.len);

    struct json_cursor cursor = json_span_enter(json_span_of(shape->columns_json));
    for (struct json_span entry; json_cursor_next_item(&cursor, &entry);) {
        struct shape_column column = {
            .name = json_span_member(entry, "name"),
            .is_key = json_span_equals(json_span_member(entry, "key"), json_span_of("true")),
            .is_virtual = json_span_is(json_span_member(entry, "generated"), "virtual"),
        };
        shape->key_count += column.is_key;
        shape->has_virtual |= column.is_virtual;
        VEC_PUSH(&shape->columns, column);
    }
}

void shape_fini(struct shape *shape)
{
    buf_fini(&shape->source);
    free(shape->columns_json);
    VEC_FINI(&shape->columns);
    *shape = (struct shape){0};
}

const struct shape_column *shape_find(const struct shape *shape, struct json_span name)
{
    VEC_EACH (column, &shape->columns)
        if (json_span_equals(column->name, name))
            return column;
    return NULL;
}
