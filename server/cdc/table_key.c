#include "cdc/table_key.h"

#include "db/types.h"

#include <string.h>

const struct table *key_owner(const struct table *relation)
{
    const struct table *owner = relation;
    while (owner && owner->key.count == 0)
        owner = owner->parent;
    return owner ? owner : relation;
}

static bool is_integer_or_uuid(const struct column *column)
{
    return column->type == TYPE_INT2 || column->type == TYPE_INT4 || column->type == TYPE_INT8 ||
           column->type == TYPE_UUID;
}

bool key_is_surrogate(const struct table *table)
{
    return table->key.count == 1 && is_integer_or_uuid(table->key.items[0]);
}

bool key_may_be_public(const struct table *relation)
{
    for (const struct table *table = relation; table; table = table->parent)
        if (table->row_security)
            return key_is_surrogate(key_owner(relation));
    return true;
}

bool key_spelling_depends_on_settings(const struct table *table)
{
    for (size_t i = 0; i < table->key.count; i++) {
        const struct column *column = table->key.items[i];
        bool string_enum_or_boolean = column->category && strchr("SEB", column->category);
        if (!is_integer_or_uuid(column) && !string_enum_or_boolean && column->type != TYPE_NUMERIC)
            return true;
    }
    return false;
}
