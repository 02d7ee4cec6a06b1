#include "query/operator.h"

void operator_add(struct buf *sql, const struct column *left, const struct overload *own,
                  const char *name)
{
    if (own)
        buf_printf(sql, "::%s %s ", left->type_sql, own->sql);
    else
        buf_printf(sql, BUILT_IN("%s"), name);
}

void operator_end(struct buf *sql, const struct overload *own, bool is_array)
{
    if (own)
        buf_printf(sql, "::%s%s", own->operand_sql, is_array ? "[]" : "");
}
