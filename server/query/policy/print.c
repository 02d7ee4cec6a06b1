#include "query/policy/print.h"

#include "base/quote.h"

/* Arguments are shared between the places that use them, so a small tree can make a huge text. */
enum { MAX_SQL_BYTES = 8 * 1024, MAX_PRINT_DEPTH = 500 };

struct output {
    struct printer *printer;
    struct buf sql;
    int aliases, depth;
};

static bool add_expr(struct output *out, const struct expr *expr);

static bool add_column(struct output *out, const struct expr *column)
{
    int alias = column->source->alias;
    if (alias == SUBJECT_ALIAS)
        buf_add_char(&out->sql, 't');
    else
        buf_printf(&out->sql, "s%d", alias);
    if (alias > 0 && alias <= out->printer->given)
        out->printer->used |= (uint64_t)1 << alias;
    if (column->name) {
        buf_add_char(&out->sql, '.');
        quote_identifier(&out->sql, column->name);
    }
    return alias != 0;
}

/* In `who = auth.uid()`, a scan would parse the claims for each row; a subquery runs once. */
static bool is_worth_one_evaluation(const struct expr *parent, const struct expr *operand)
{
    return parent->kind == EXPR_OPERATOR && (parent->traits & HAS_COLUMN) && !operand->select &&
           (operand->traits & (READS_CLAIMS | HAS_COLUMN)) == READS_CLAIMS;
}

static bool add_parts(struct output *out, const struct expr *expr)
{
    buf_add_str(&out->sql, expr->before ? expr->before : "");
    for (size_t i = 0; i < expr->args.count; i++) {
        buf_add_str(&out->sql, i && expr->between ? expr->between : "");
        bool once = is_worth_one_evaluation(expr, expr->args.items[i]);
        buf_add_str(&out->sql, once ? "(SELECT " : "");
        if (!add_expr(out, expr->args.items[i]))
            return false;
        buf_add_str(&out->sql, once ? ")" : "");
    }
    buf_add_str(&out->sql, expr->after ? expr->after : "");
    return true;
}

static bool add_select(struct output *out, const struct expr *expr)
{
    struct source *sources = expr->select->sources;
    if (sources && sources->alias)
        return false; /* the caller has taken these sources for its own FROM */
    for (struct source *source = sources; source; source = source->next)
        source->alias = ++out->aliases;
    bool ok = add_parts(out, expr);
    for (struct source *source = sources; source; source = source->next)
        source->alias = 0;
    return ok;
}

static bool add_node(struct output *out, const struct expr *expr)
{
    if (!(expr->readers & out->printer->reader))
        return expr->value && !(expr->traits & UNSTABLE) && add_expr(out, expr->value);
    if (expr->kind == EXPR_COLUMN)
        return add_column(out, expr);
    return expr->kind == EXPR_SELECT ? add_select(out, expr) : add_parts(out, expr);
}

static bool add_expr(struct output *out, const struct expr *expr)
{
    ++*out->printer->steps;
    if (out->sql.len > MAX_SQL_BYTES || out->depth > MAX_PRINT_DEPTH)
        return false;
    out->depth++;
    bool ok = add_node(out, expr);
    out->depth--;
    return ok;
}

const char *print_expr(struct printer *printer, const struct expr *expr)
{
    struct output out = {printer, .aliases = printer->given};
    printer->used = 0;
    const char *sql = add_expr(&out, expr) ? arena_strdup(printer->arena, buf_str(&out.sql)) : NULL;
    buf_fini(&out.sql);
    return sql;
}
