/*
 * Calls. A user's function is bound where it is called, with the arguments in place of its
 * parameters, so a helper routes as its body would if the policy spelled it out.
 */
#include "base/text.h"
#include "db/types.h"
#include "query/policy/argument.h"
#include "query/policy/binder.h"
#include "query/policy/words.h"

#include <fnmatch.h>

/* A call counts as this many levels, so that a long chain soon ends in a scan. */
enum { CALL_DEPTH = 16 };

struct call {
    struct qualified_name name;
    struct exprs args;
    bool positional; /* each argument goes to the parameter in its place */
};

/* A standard body as queries. PostgreSQL writes `RETURN value` or `BEGIN ATOMIC ...; END`. */
static const char *standard_queries(struct arena *arena, const char *body)
{
    const struct word *words = words_split(arena, body);
    const char *sql = "", *from = body;
    for (const struct word *word = words; word->kind != WORD_END; word++) {
        bool is_frame =
            (word - words < 2 && (word_is(word, "begin") || word_is(word, "atomic"))) ||
            (word_is(word, "end") && word[1].kind == WORD_END && word_is(words, "begin"));
        bool is_return = word_is(word, "return") &&
                         (word == words || word_is(word - 1, ";") || word_is(word - 1, "atomic"));
        if (!is_frame && !is_return)
            continue;
        sql = arena_printf(arena, "%s%.*s%s", sql, (int)(word->start - from), from,
                           is_return ? "SELECT " : "");
        from = word[1].start;
    }
    return arena_printf(arena, "%s%s", sql, from);
}

static struct binder enter(const struct binder *caller, const struct function *function)
{
    struct binder inside = *caller;
    inside.scope = NULL;
    inside.usage = function->returns_set || function->has_outputs
                       ? NULL
                       : usage_through_cast(caller->usage, function->result.type);
    inside.function = function;
    inside.deparsed = function->standard_body;
    if (function->security_definer)
        inside.user =
            (struct actor){false, function->owner, function->owner_name, function->owner_bypasses};
    inside.reader = inside.user;
    if (function->search_path)
        inside.search_path = function->search_path;
    inside.variable_count = function->argument_count;
    inside.variables = ARENA_NEW(caller->arena, struct variable, function->argument_count);
    return inside;
}

/* The last parameters' values when a call leaves them out; none if they are not understood. */
static struct exprs bind_defaults(struct binder binder, const struct function *function)
{
    binder.scope = NULL;
    binder.deparsed = true;
    const struct expr *list =
        bind_text(binder, arena_printf(binder.arena, "SELECT %s", function->defaults_sql));
    if (!list)
        scan_text(binder.analysis, function->defaults_sql);
    return list ? list->select->targets : (struct exprs){0};
}

static void pass_arguments(struct binder *caller, struct binder *inside, const struct call *call)
{
    const struct function *function = inside->function;
    size_t count = function->argument_count;
    struct exprs defaults = {0};
    if (function->defaults_sql && (call->args.count < count || !call->positional))
        defaults = bind_defaults(*caller, function);
    for (size_t i = 0; i < count; i++) {
        const struct expr *value = &expr_unknown;
        if (call->positional && i < call->args.count)
            value = call->args.items[i];
        else if (call->positional && count - i <= defaults.count)
            value = defaults.items[defaults.count - (count - i)];
        inside->variables[i].name = function->arguments[i].name;
        inside->variables[i].value = cast_to_declared(caller, value, &function->arguments[i]);
    }
}

/* The rows of `query` as an expression that returns a set, as its function does. */
static const struct expr *as_set(struct binder *inside, const struct expr *query)
{
    const struct argument *element = &inside->function->result;
    if (!query->select || query->select->targets.count != 1 || !element->type ||
        element->type >= FIRST_USER_OID || strchr(element->type_sql, '['))
        return NULL;
    return bind_node(
        inside, (struct expr){EXPR_BUILTIN, "unnest", .readers = AS_TERM,
                              .before = "pg_catalog.unnest(ARRAY",
                              .after = arena_printf(inside->arena, "::%s[])", element->type_sql),
                              .args = EXPRS(query)});
}

/* As another user, a function meets other policies, and so may come to an end. */
static bool is_recursive(const struct open_call *call)
{
    for (const struct open_call *outer = call->outer; outer; outer = outer->outer)
        if (outer->function == call->function && outer->user == call->user)
            return true;
    return false;
}

/* What the function returns, or NULL if that cannot be told. */
static const struct expr *bind_body(struct binder *inside)
{
    const struct function *function = inside->function;
    const struct expr *result = NULL;
    bool understood = false;
    bool readable = function->body && !function->changes_settings && !is_recursive(inside->calls) &&
                    take_steps_for_text(inside->analysis, function->body);
    if (function->language == LANGUAGE_COMPILED && function->immutable) {
        /* A way to declare current_setting() immutable. */
        if (function->body && text_starts_with(function->body, "show_config_by_name"))
            inside->analysis->effects |= READS_CLAIMS | ANY_SETTING;
        understood = true;
    } else if (readable && function->language == LANGUAGE_SQL) {
        const char *sql = function->standard_body ? standard_queries(inside->arena, function->body)
                                                  : function->body;
        result = bind_text_for(*inside, sql, inside->usage);
        understood = result != NULL;
    } else if (readable && function->language == LANGUAGE_PLPGSQL) {
        understood = bind_plpgsql(inside, &result);
    }
    if (!understood)
        scan_function(inside->analysis, function);
    /* One output of a set, as in RETURNS TABLE (room integer), is the result's own type. */
    if (!result || !understood || (function->has_outputs && !function->returns_set))
        return NULL;
    return function->returns_set ? as_set(inside, result)
                                 : cast_to_declared(inside, result, &function->result);
}

/* Whether a client who calls it directly gets what this call gets. */
static bool is_liftable(const struct binder *binder, const struct function *function,
                        unsigned effects)
{
    bool same_user = binder->user.is_client || function->security_definer ||
                     !(effects & (READS_ROLE | READS_TABLES | READS_PATH | OPAQUE));
    bool same_path = binder->search_path == &binder->analysis->catalog->search_path ||
                     function->search_path || !(effects & (READS_PATH | OPAQUE));
    return same_user && same_path &&
           role_set_has(function->callable_by, binder->analysis->role_index);
}

static struct expr bind_function(struct binder *binder, const struct function *function,
                                 const struct call *call)
{
    struct analysis *analysis = binder->analysis;
    struct binder inside = enter(binder, function);
    inside.calls = &(struct open_call){binder->calls, function, inside.user.oid};
    meet(&analysis->functions[function - analysis->catalog->functions], BOUND);
    analysis->depth += CALL_DEPTH;
    unsigned earlier = effects_begin(analysis);
    pass_arguments(binder, &inside, call);
    const struct expr *value = bind_body(&inside);
    if (function->aggregate)
        bind_indirect_calls(binder, (struct qualified_name){function->schema, function->name});
    unsigned effects = effects_end(analysis, earlier);
    analysis->depth -= CALL_DEPTH;

    if (function->immutable && (effects & (READS_CLAIMS | READS_ROLE | READS_TABLES | UNSTABLE)))
        effects |= FOLDS_IDENTITY;
    struct expr model = {
        .kind = EXPR_CALL,
        .type = function->result.type,
        .traits =
            effects | (function->loose_equality ? LOOSE_EQUALITY : 0) |
            (function->aggregate ? MAY_AGGREGATE : 0) | (function->returns_set ? RETURNS_SET : 0) |
            (cast_to_declared(binder, &expr_unknown, &function->result)->traits & FOREIGN_TYPE),
        .readers = is_liftable(binder, function, effects) ? AS_CLIENT : 0,
        .before = arena_printf(binder->arena, "%s(", function->sql_name),
        .value = value,
    };
    /* The body stands for the call only while no argument is NULL. */
    if (value && function->strict && function->argument_count) {
        struct expr *unliftable = expr_new(binder->arena, *value);
        unliftable->readers = 0;
        model.value = unliftable;
    }
    return model;
}

static bool may_be_called(const struct binder *binder, const struct function *function,
                          const struct call *call)
{
    size_t given = call->args.count;
    return binder_sees(binder, call->name, function->schema) &&
           (function->aggregate || (given + function->default_count >= function->argument_count &&
                                    (function->variadic || given <= function->argument_count)));
}

/* Notes that `current_setting(name)` is read, and returns the call's traits. */
static unsigned bind_setting(struct binder *binder, const struct expr *name)
{
    const char *setting = constant_text(name);
    if (!setting)
        return READS_CLAIMS | READS_ROLE | READS_PATH | ANY_SETTING;

    inputs_add(&binder->analysis->inputs, binder->arena, setting, binder->usage);
    return strchr(setting, '.') ? READS_CLAIMS : READS_CLAIMS | READS_ROLE | READS_PATH;
}

static struct expr bind_builtin(struct binder *binder, const struct call *call)
{
    const char *name = call->name.name;
    struct expr model = {
        .kind = EXPR_BUILTIN,
        .name = arena_strdup(binder->arena, name),
        .traits = builtin_effects(name) | MAY_AGGREGATE,
        .readers = AS_TERM,
        .before = arena_printf(binder->arena, "pg_catalog.%s(", quote_name(binder->arena, name)),
    };
    if (call->name.schema && strcmp(call->name.schema, "pg_catalog") != 0)
        model.traits |= UNSTABLE | ANY_SETTING;
    if (builtin_returns_set(name))
        model.traits |= RETURNS_SET;
    if (strcmp(name, "bpchar") == 0)
        model.traits |= LOOSE_EQUALITY;
    if (strcmp(name, "current_setting") == 0 && call->args.count && !(model.traits & UNSTABLE))
        model.traits = bind_setting(binder, call->args.items[0]);
    if (model.traits & (READS_ROLE | READS_PATH))
        model.readers = binder->user.is_client && binder_has_session_names(binder) ? AS_CLIENT : 0;
    if (text_starts_with(name, "pg_sleep"))
        model.readers = 0;
    return model;
}

/* Types would decide which function is meant. All are followed, with unknown arguments. */
static struct expr bind_overloaded(struct binder *binder, struct call *call,
                                   const struct function *functions, size_t count)
{
    call->positional = false;
    struct expr model = {EXPR_OTHER, .traits = MAY_AGGREGATE, .readers = AS_CLIENT};
    for (const struct function *function = functions; function < functions + count; function++) {
        if (!may_be_called(binder, function, call))
            continue;
        struct expr one = bind_function(binder, function, call);
        model.traits |= one.traits;
        model.readers &= one.readers;
        model.before = one.before;
    }
    if (!call->name.schema) {
        model.traits |= builtin_effects(call->name.name);
        model.before =
            arena_printf(binder->arena, "%s(", quote_name(binder->arena, call->name.name));
        model.readers &= binder->user.is_client && binder_has_session_names(binder) ? AS_CLIENT : 0;
    }
    return model;
}

static struct expr resolve(struct binder *binder, struct call *call)
{
    size_t count, matches = 0;
    const struct function *match = NULL, *functions = catalog_find_functions(
                                             binder->analysis->catalog, call->name.name, &count);
    for (size_t i = 0; i < count; i++) {
        if (may_be_called(binder, &functions[i], call)) {
            match = &functions[i];
            matches++;
        }
    }
    if (!match)
        return bind_builtin(binder, call);
    call->positional &= !match->variadic;
    struct expr model = matches == 1 && (call->name.schema || !match->shadows_builtin)
                            ? bind_function(binder, match, call)
                            : bind_overloaded(binder, call, functions, count);
    model.traits |= call->name.schema ? 0 : READS_PATH;
    return model;
}

/* Whether it is the built-in json_extract_path(document, key, ...), or one of its kin. */
static bool extracts_path(const struct binder *binder, const json_t *node,
                          struct qualified_name name)
{
    size_t namesakes;
    catalog_find_functions(binder->analysis->catalog, name.name, &namesakes);
    return fnmatch("json?(b)_extract_path?(_text)", name.name, FNM_EXTMATCH) == 0 && !namesakes &&
           json_object_get(node, "args");
}

static struct exprs bind_path_arguments(struct binder *binder, const json_t *node)
{
    const json_t *list = json_object_get(node, "args");
    size_t count = json_array_size(list);
    struct exprs args = {ARENA_NEW(binder->arena, const struct expr *, count), count};
    for (size_t i = 1; i < count; i++)
        args.items[i] = bind_expr(binder, json_array_get(list, i));

    struct exprs keys = {args.items + 1, count - 1};
    const struct usage *usage = NULL;
    /* In a policy, PostgreSQL writes the keys as VARIADIC ARRAY['a', 'b']. */
    if (!json_object_get(node, "func_variadic"))
        usage = usage_through_keys(binder->arena, binder->usage, keys);
    else if (keys.count == 1 && keys.items[0]->kind == EXPR_ARRAY)
        usage = usage_through_keys(binder->arena, binder->usage, keys.items[0]->args);

    args.items[0] = bind_expr_for(binder, json_array_get(list, 0), usage);
    return args;
}

const struct expr *bind_call(struct binder *binder, const json_t *node)
{
    const json_t *args = json_object_get(node, "args");
    struct call call = {node_name(json_object_get(node, "funcname")), .positional = true};
    call.args = extracts_path(binder, node, call.name) ? bind_path_arguments(binder, node)
                                                       : bind_exprs(binder, args);

    /* One argument's collation would apply to all the parameters. */
    for (size_t i = 0; i < call.args.count; i++)
        if (json_object_get(json_array_get(args, i), "NamedArgExpr") ||
            (call.args.items[i]->traits & LOOSE_EQUALITY))
            call.positional = false;

    struct expr model = resolve(binder, &call);
    model.args = call.args;
    model.between = ", ";
    model.after = json_object_get(node, "agg_star") ? "*)" : ")";
    if (json_object_get(node, "agg_distinct"))
        model.before = arena_printf(binder->arena, "%sDISTINCT ", model.before);

    static const char *const extras[] = {"agg_order", "agg_filter", "func_variadic", "over"};
    for (size_t i = 0; i < COUNT_OF(extras); i++) {
        const json_t *extra = json_object_get(node, extras[i]);
        if (!extra)
            continue;
        model.traits |= bind_expr(binder, extra)->traits;
        model.kind = EXPR_OTHER;
        model.value = NULL;
        model.readers = 0;
    }
    if (json_object_get(node, "over"))
        model.traits |= ACROSS_ROWS;
    return bind_node(binder, model);
}

/* Only the client's own statement of terms has parameters. Any default may come into play. */
void bind_client_call(struct binder *binder, const struct function *function)
{
    struct call call = {{function->schema, function->name},
                        .positional = !function->loose_equality};
    for (size_t i = 0; i < function->argument_count; i++) {
        struct expr mark = {EXPR_OTHER, .readers = AS_CLIENT,
                            .before = argument_mark_text(binder->arena, i)};
        call.args = exprs_with(binder->arena, call.args, expr_new(binder->arena, mark));
    }

    if (function->defaults_sql)
        bind_defaults(*binder, function);
    bind_node(binder, bind_function(binder, function, &call));
}

unsigned bind_indirect_calls(struct binder *binder, struct qualified_name name)
{
    const struct catalog *catalog = binder->analysis->catalog;
    unsigned effects = 0;
    for (size_t i = 0; i < catalog->indirect_call_count; i++) {
        const struct indirect_call *call = &catalog->indirect_calls[i];
        if (strcmp(call->name, name.name) == 0 &&
            (binder_sees(binder, name, call->schema) ||
             (!name.schema && strcmp(call->schema, "pg_catalog") == 0)))
            effects |= scan_function(binder->analysis, call->function);
    }
    return effects;
}
