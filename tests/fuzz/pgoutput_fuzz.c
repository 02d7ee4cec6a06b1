/* A pgoutput message: whatever decodes can be walked to its end, within the input. */
#include "base/quote.h"
#include "cdc/wal/pgoutput.h"
#include "db/types.h"
#include "feed/source/wal/values.h"
#include "fuzz.h"

static void walk_values(struct pgoutput_list list, struct buf *out)
{
    static const Oid types[] = {TYPE_BOOL, TYPE_NUMERIC, TYPE_TIMESTAMPTZ, TYPE_JSON, TYPE_TEXT};
    struct values values = {0};
    for (struct pgoutput_value value; pgoutput_next_value(&list, &value);)
        for (size_t i = 0; value.kind == PGOUTPUT_TEXT && i < COUNT_OF(types); i++)
            values_add(&values, out, values_type(&values, types[i], "t", NULL), value.text,
                       value.len);
    values_fini(&values);
}

static void walk(struct pgoutput_message *message, struct buf *out)
{
    switch (message->kind) {
    case PGOUTPUT_RELATION:
        buf_printf(out, "%s.%s", message->relation.schema, message->relation.name);
        for (struct pgoutput_column column;
             pgoutput_next_column(&message->relation.columns, &column);)
            buf_add_str(out, column.name);
        break;
    case PGOUTPUT_INSERT:
    case PGOUTPUT_UPDATE:
    case PGOUTPUT_DELETE:
        walk_values(message->change.old_values, out);
        walk_values(message->change.new_values, out);
        break;
    case PGOUTPUT_TRUNCATE:
        for (uint32_t oid; pgoutput_next_relation(&message->truncate.relations, &oid);)
            buf_add_uint(out, oid);
        break;
    case PGOUTPUT_LOGICAL:
        buf_add_str(out, message->logical.prefix);
        quote_json(out, message->logical.content, message->logical.len);
        break;
    case PGOUTPUT_TYPE:
        buf_printf(out, "%s.%s", message->type.schema, message->type.name);
        break;
    case PGOUTPUT_ORIGIN:
        buf_add_str(out, message->origin.name);
        break;
    default:
        break;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct pgoutput_message message;
    struct error err;
    struct buf out = {0};
    if (pgoutput_decode(&message, (const char *)data, size, &err))
        walk(&message, &out);
    buf_fini(&out);
    return 0;
}
