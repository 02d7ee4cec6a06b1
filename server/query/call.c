#include "query/call.h"

#include "base/quote.h"
#include "db/types.h"
#include "query/call_input.h"
#include "query/lookup.h"
#include "query/parse.h"

/* Choosing the overload */

static bool is_required(const struct function *function, size_t position)
{
    return position + function->default_count < function->argument_count;
}

static bool fits_names(const struct function *function, const struct call_input *input)
{
    VEC_EACH (given, &input->named)
        if (!function_find_argument(function, given->name))
            return false;
    for (size_t i = 0; is_required(function, i); i++)
        if (!call_input_find(input, function->arguments[i].name))
            return false;
    return input->has_names;
}

static bool fits_whole_body(const struct function *function, const struct call_input *input)
{
    static const Oid types[] = {[MEDIA_JSON] = TYPE_JSON,
                                [MEDIA_TEXT] = TYPE_TEXT,
                                [MEDIA_XML] = TYPE_XML,
                                [MEDIA_BYTES] = TYPE_BYTEA};
    if (!input->whole || function->argument_count != 1 || *function->arguments[0].name)
        return false;
    Oid type = function->arguments[0].base_type;
    return (type == TYPE_JSONB ? TYPE_JSON : type) == types[input->media];
}

static void add_signature(struct buf *out, const struct function *function)
{
    buf_printf(out, "%s%s.%s(", out->len ? ", " : "", function->schema, function->name);
    for (size_t i = 0; i < function->argument_count; i++) {
        const struct argument *argument = &function->arguments[i];
        buf_printf(out, "%s%s%s%s", i ? ", " : "", argument->name, *argument->name ? " => " : "",
                   argument->type_sql);
    }
    buf_add_char(out, ')');
}

/* Like every refusal, it offers only what the role could have called. */
static const char *advise(struct query *query, const char *schema, const char *name)
{
    struct suggestion nearest = {.typed = name};
    struct buf overloads = {0};
    for (size_t i = 0; i < query->catalog->function_count; i++) {
        const struct function *function = &query->catalog->functions[i];
        if (!role_set_has(function->open_to, query->role_index) ||
            strcmp(function->schema, schema) != 0)
            continue;
        suggestion_offer(&nearest, function->name);
        if (strcmp(function->name, name) == 0)
            add_signature(&overloads, function);
    }

    if (overloads.len)
        return arena_printf(&query->arena, "give the arguments of %s by name",
                            arena_take(&query->arena, &overloads));
    return lookup_hint(query, &nearest, "ROWCAST_FUNCTIONS lists what clients may call");
}

static bool refuse_unknown(struct query *query, const char *schema, const char *name,
                           const struct call_input *input)
{
    struct buf names = {0};
    VEC_EACH (given, &input->named)
        buf_printf(&names, "%s%s", names.len ? ", " : "", given->name);
    error_fill(query->err, ERR_UNKNOWN_FUNCTION, advise(query, schema, name),
               "could not find the function %s.%s(%s)", schema, name, buf_str(&names));
    buf_fini(&names);
    return false;
}

static bool refuse_ambiguous(struct query *query, const function_list *fitting)
{
    struct buf signatures = {0};
    VEC_EACH (function, fitting)
        add_signature(&signatures, *function);
    query->postgrest_code = "PGRST203";
    error_fill(query->err, ERR_BAD_QUERY,
               "overloads are told apart by their arguments' names: rename some, or the function",
               "could not choose the best candidate function between: %s", buf_str(&signatures));
    buf_fini(&signatures);
    return false;
}

static function_list find_overloads(const struct query *query, const char *schema, const char *name)
{
    size_t count;
    const struct function *named = catalog_find_functions(query->catalog, name, &count);
    function_list overloads = {0};
    for (size_t i = 0; i < count; i++)
        if (named[i].listed && strcmp(named[i].schema, schema) == 0)
            VEC_PUSH(&overloads, &named[i]);
    return overloads;
}

/* A function that takes the whole body is the fallback. */
static function_list find_fitting(const function_list *overloads, const struct call_input *input)
{
    function_list fitting = {0};
    VEC_EACH (function, overloads)
        if (fits_names(*function, input))
            VEC_PUSH(&fitting, *function);
    if (fitting.count)
        return fitting;

    VEC_EACH (function, overloads)
        if (fits_whole_body(*function, input))
            VEC_PUSH(&fitting, *function);
    return fitting;
}

static bool bind_values(struct query *query, const struct function *function,
                        const struct call_input *input)
{
    struct argument_value *values =
        ARENA_NEW(&query->arena, struct argument_value, function->argument_count);
    query->values = values;
    if (!fits_names(function, input)) {
        values[0] = (struct argument_value){.given = true, .text = input->whole};
        return true;
    }

    for (size_t i = 0; i < function->argument_count; i++) {
        const struct argument *argument = &function->arguments[i];
        values[i] = call_input_value(input, query, function, argument);
        if (values[i].given && !argument->type)
            return error_set(query->err, ERR_UNSUPPORTED, "declare it with a concrete type",
                             "the argument \"%s\" of type %s is not supported", argument->name,
                             argument->type_sql);
        query->reads_clock |=
            values[i].text &&
            text_names_a_moving_time(values[i].text, argument->type_sql, argument->category);
    }
    return true;
}

static bool open_function(struct query *query, const struct function *function,
                          const struct call_input *input)
{
    if (!require_callable(query, function) || !bind_values(query, function, input) ||
        !query_parse(query, function->name, input->others.items, input->others.count))
        return false;
    query->root->table = function->rows;
    return true;
}

bool call_open(struct query *query, const struct request *request)
{
    const char *schema = request->schema, *name = request->table + strlen(CALL_PREFIX);
    function_list overloads = find_overloads(query, schema, name);
    if (!overloads.count) {
        if (!lookup_split_name(query, name, &schema, &name))
            return false;
        overloads = find_overloads(query, schema, name);
    }

    struct call_input input = {0};
    bool opened = call_input_read(&input, query, request, &overloads);
    function_list fitting = find_fitting(&overloads, &input);
    if (opened && fitting.count == 1)
        opened = open_function(query, fitting.items[0], &input);
    else if (opened)
        opened = fitting.count ? refuse_ambiguous(query, &fitting)
                               : refuse_unknown(query, schema, name, &input);

    VEC_FINI(&fitting);
    VEC_FINI(&overloads);
    call_input_fini(&input);
    return opened;
}

/* Writing the call */

/* Each value has the declared type, so PostgreSQL picks the overload that was chosen here. */
static void add_value(struct sql *sql, const struct argument *argument,
                      const struct argument_value *value)
{
    sql_add(sql, value->is_json ? "(SELECT v FROM pg_catalog.json_to_record(" : "");
    if (value->text)
        sql_add_param(sql, value->text);
    else
        sql_add(sql, "NULL");
    sql_printf(sql, value->is_json ? "::json) given(v %s))" : "::%s", argument->type_sql);
}

static void add_call(struct sql *sql, const struct node *node)
{
    const struct function *function = node->table->function;
    if (node->parent) {
        sql_add_row_call(sql, function, node->depth - 1);
        return;
    }

    sql_printf(sql, "%s(", function->sql_name);
    const char *separator = "";
    for (size_t i = 0; i < function->argument_count; i++) {
        const struct argument *argument = &function->arguments[i];
        if (!sql->query->values[i].given)
            continue;
        sql_add(sql, separator);
        sql_add(sql, function->variadic && i + 1 == function->argument_count ? "VARIADIC " : "");
        if (*argument->name) {
            quote_identifier(&sql->text, argument->name);
            sql_add(sql, " => ");
        }
        add_value(sql, argument, &sql->query->values[i]);
        separator = ", ";
    }
    sql_add(sql, ")");
}

/* The columns are named bare, for the reason that column_guard.h gives. */
void call_add_rows(struct sql *sql, const struct node *node)
{
    const struct table *rows = node->table;
    sql_add(sql, "(SELECT ");
    if (rows->function->result_kind != RESULT_ROW) {
        /* FROM would want the columns of a record spelled out. */
        add_call(sql, node);
        sql_add(sql, " AS ");
        quote_identifier(&sql->text, rows->columns[0].name);
    } else {
        for (size_t i = 0; i < rows->column_count; i++) {
            sql_add(sql, i ? ", " : "");
            quote_identifier(&sql->text, rows->columns[i].name);
        }
        sql_add(sql, " FROM ");
        add_call(sql, node);
        sql_add(sql, " _call");
    }
    sql_add(sql, ")");
}
