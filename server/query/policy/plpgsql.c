/*
 * PL/pgSQL without loops, dynamic SQL or inner blocks. Each statement is bound as a query, in
 * order. A variable has the value last assigned to it, unless that happened under a condition.
 */
#include "db/types.h"
#include "query/policy/binder.h"
#include "query/policy/words.h"

enum { MAX_NESTED_IFS = 16, MAX_VARIABLES = 200 };

struct program {
    struct binder *binder;
    const struct word *at;
    const struct expr *guards[MAX_NESTED_IFS]; /* what holds in each open branch */
    size_t depth;
    struct exprs returns; /* each value with its guards */
    const struct expr *sure_return;
    bool failed;
};

static bool accept(struct program *program, const char *text)
{
    bool is_next = word_is(program->at, text);
    program->at += is_next;
    return is_next;
}

/* The first of `stops` that is outside parentheses and CASE, or the end of the statement. */
static const struct word *find(const struct word *word, const char *stops)
{
    for (int depth = 0; word->kind != WORD_END && !word_is(word, ";"); word++) {
        if (depth == 0 && word_is(word, word->text) && is_among(stops, word->text))
            break;
        depth +=
            word_is(word, "(") + word_is(word, "case") - word_is(word, ")") - word_is(word, "end");
    }
    return word;
}

/* The source up to one of `stops`, which comes next. */
static const char *take_until(struct program *program, const char *stops)
{
    const char *start = program->at->start;
    program->at = find(program->at, stops);
    return arena_strndup(program->binder->arena, start, (size_t)(program->at->start - start));
}

static const struct expr *bind_query(struct program *program, const char *first, const char *rest,
                                     const struct usage *usage)
{
    struct binder *binder = program->binder;
    const struct expr *query =
        bind_text_for(*binder, arena_printf(binder->arena, "%s %s", first, rest), usage);
    program->failed |= !query;
    return query ? query : &expr_unknown;
}

static const struct expr *take_value(struct program *program, const char *stops)
{
    return bind_query(program, "SELECT", take_until(program, stops), NULL);
}

static void assign(struct program *program, const char *name, const struct expr *value)
{
    struct binder *binder = program->binder;
    for (size_t i = binder->variable_count; i--;) {
        struct variable *variable = &binder->variables[i];
        if (strcmp(variable->name, name) != 0)
            continue;
        bool known = program->depth == 0 && variable->cast;
        variable->value =
            known ? expr_with_arg(binder->arena, variable->cast, 0, value) : &expr_unknown;
        return;
    }
}

static void declare(struct program *program, const char *name, const char *type_sql)
{
    struct binder *binder = program->binder;
    struct variable *variables =
        ARENA_NEW(binder->arena, struct variable, binder->variable_count + 1);
    for (size_t i = 0; i < binder->variable_count; i++)
        variables[i] = binder->variables[i];
    /* %TYPE does not parse, and leaves the variable unknown. */
    const struct expr *probe =
        bind_text(*binder, arena_printf(binder->arena, "SELECT NULL::%s", type_sql));
    bool has_type = probe && probe->select->targets.count == 1 &&
                    probe->select->targets.items[0]->kind == EXPR_CAST;
    variables[binder->variable_count++] =
        (struct variable){name, &expr_unknown, has_type ? probe->select->targets.items[0] : NULL};
    binder->variables = variables;
}

static void read_declaration(struct program *program)
{
    const struct word *name = program->at++;
    accept(program, "constant");
    const char *type_sql = take_until(program, " := = default not collate for ");
    if (accept(program, "not"))
        accept(program, "null");
    bool has_value = accept(program, ":=") || accept(program, "=") || accept(program, "default");
    const struct expr *value = has_value ? take_value(program, " ") : &expr_unknown;
    declare(program, name->text, type_sql);
    assign(program, name->text, value);
}

static void read_select(struct program *program)
{
    const char *head = take_until(program, " into ");
    program->failed |= !accept(program, "into");
    accept(program, "strict");
    const struct word *first = program->at, *last = first;
    while (word_is_name(last) && word_is(last + 1, ","))
        last += 2;
    program->failed |= !word_is_name(last) || word_is(last + 1, ".");
    if (program->failed)
        return;
    program->at = last + 1;
    const struct expr *query = bind_query(program, head, take_until(program, " "), NULL);
    for (const struct word *name = first; name <= last; name += 2)
        assign(program, name->text, first == last ? query : &expr_unknown);
    assign(program, "found", bind_exists(program->binder, query));
}

static void read_return(struct program *program)
{
    struct arena *arena = program->binder->arena;
    bool is_query = accept(program, "query");
    accept(program, "next");
    const struct expr *value = bind_query(program, is_query ? "" : "SELECT",
                                          take_until(program, " "), program->binder->usage);
    if (is_query)
        assign(program, "found", &expr_unknown);
    struct exprs guarded =
        exprs_with(arena, (struct exprs){program->guards, program->depth}, value);
    program->sure_return = program->returns.count == 0 && program->depth == 0 ? value : NULL;
    program->returns = exprs_with(arena, program->returns, expr_junction(arena, EXPR_AND, guarded));
}

/* Its arguments cannot change the result, but one that calls a function might raise first. */
static void read_raise(struct program *program)
{
    program->at = find(program->at, " ( ");
}

static void read_simple_statement(struct program *program)
{
    const struct word *first = program->at;
    if (word_is_name(first) && (word_is(first + 1, ":=") || word_is(first + 1, "="))) {
        program->at += 2;
        assign(program, first->text, take_value(program, " "));
    } else if (accept(program, "return")) {
        read_return(program);
    } else if (accept(program, "perform")) {
        assign(program, "found", bind_exists(program->binder, take_value(program, " ")));
    } else if (word_is(first, "select") || word_is(first, "with")) {
        read_select(program);
    } else if (accept(program, "raise")) {
        read_raise(program);
    } else {
        program->failed |= !accept(program, "null");
    }
    program->failed |= !accept(program, ";");
}

static void open_branch(struct program *program, const struct expr *guard)
{
    program->failed |= program->depth == MAX_NESTED_IFS;
    if (!program->failed)
        program->guards[program->depth++] = guard;
}

static void close_branch(struct program *program)
{
    program->failed |= program->depth == 0;
    program->depth -= program->depth > 0;
}

/* A handler may run after any statement, so it knows no variable. */
static void open_handlers(struct program *program)
{
    open_branch(program, &expr_unknown);
    program->sure_return = NULL;
    program->binder->analysis->effects |= TRAPS_ERRORS;
    for (size_t i = 0; i < program->binder->variable_count; i++)
        program->binder->variables[i].value = &expr_unknown;
}

/* Returns false at the block's END. */
static bool read_statement(struct program *program)
{
    bool is_elsif = accept(program, "elsif") || accept(program, "elseif");
    if (is_elsif)
        close_branch(program);
    if (is_elsif || accept(program, "if")) {
        open_branch(program, take_value(program, " then "));
        program->failed |= !accept(program, "then");
    } else if (accept(program, "else")) {
        close_branch(program);
        open_branch(program, &expr_unknown);
    } else if (accept(program, "exception")) {
        open_handlers(program);
    } else if (accept(program, "when")) {
        take_until(program, " then ");
        program->failed |= !accept(program, "then");
    } else if (accept(program, "end")) {
        if (!accept(program, "if"))
            return false;
        close_branch(program);
        program->failed |= !accept(program, ";");
    } else {
        read_simple_statement(program);
    }
    return true;
}

bool bind_plpgsql(struct binder *binder, const struct expr **result)
{
    struct program program = {binder, words_split(binder->arena, binder->function->body),
                              .depth = 0};
    declare(&program, "found", "boolean");
    if (accept(&program, "declare")) {
        while (!program.failed && word_is_name(program.at) && !word_is(program.at, "begin")) {
            read_declaration(&program);
            program.failed |= !accept(&program, ";") || binder->variable_count > MAX_VARIABLES;
        }
    }
    program.failed |= !accept(&program, "begin");
    while (!program.failed && read_statement(&program))
        ;
    accept(&program, ";");

    *result = program.sure_return;
    if (!*result && program.returns.count && binder->function->result.type == TYPE_BOOL &&
        !binder->function->returns_set) {
        /* True only if one of these is: enough to route by, but not the function's value. */
        struct expr *some_return = expr_junction(binder->arena, EXPR_OR, program.returns);
        some_return->readers = 0;
        *result = some_return;
    }
    return !program.failed && program.at->kind == WORD_END;
}
