#include "query/call_input.h"

#include "base/json_span.h"
#include "base/json_writer.h"
#include "base/quote.h"
#include "db/types.h"
#include "query/body.h"
#include "query/parse.h"
#include "query/policy/words.h"

#include <assert.h>
#include <jansson.h>

#define JSON_ARGUMENT "$args="

const struct named_input *call_input_find(const struct call_input *input, const char *name)
{
    for (size_t i = input->named.count; i-- > 0;)
        if (strcmp(input->named.items[i].name, name) == 0)
            return &input->named.items[i];
    return NULL;
}

/* JSON */

/* jansson only checks the text. It would respell numbers, so the values are taken as written. */
static bool check_json(struct query *query, const char *json)
{
    json_error_t error;
    json_t *value = json_loads(json, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, &error);
    bool valid = value != NULL;
    json_decref(value);
    return valid || error_set(query->err, ERR_BAD_MESSAGE, "send a JSON object of arguments",
                              "the arguments are not valid JSON, at byte %d", error.position);
}

static const char *decode(struct query *query, struct json_span string)
{
    struct buf text = {0};
    bool decoded = json_span_decode(&text, string);
    assert(decoded);
    return arena_take(&query->arena, &text);
}

/* An array that holds one object stands for that object. */
static struct json_span find_object(const char *json)
{
    struct json_span whole = json_span_of(json + strspn(json, " \t\r\n")), first, second;
    struct json_cursor items = json_span_enter(whole);
    bool is_single = *whole.at == '[' && json_cursor_next_item(&items, &first) &&
                     !json_cursor_next_item(&items, &second);
    return is_single ? first : whole;
}

static bool read_json(struct call_input *input, struct query *query, const char *json)
{
    if (!check_json(query, json))
        return false;
    input->whole = json;

    struct json_span object = find_object(json), name, value;
    input->has_names = *object.at == '{';
    for (struct json_cursor members = json_span_enter(object);
         input->has_names && json_cursor_next_member(&members, &name, &value);)
        VEC_PUSH(&input->named,
                 (struct named_input){decode(query, name),
                                      arena_strndup(&query->arena, value.at, value.len), true});
    return true;
}

/* As json_to_record() would convert it. Only arrays and composite types need PostgreSQL for that.
 */
static struct argument_value convert_json(struct query *query, const struct argument *argument,
                                          const char *json)
{
    struct argument_value value = {.given = true, .text = json};
    if (strcmp(json, "null") == 0) {
        value.text = NULL;
    } else if (argument->base_type == TYPE_JSON || argument->base_type == TYPE_JSONB) {
        value.text = json;
    } else if (*json == '"') {
        value.text = decode(query, json_span_of(json));
    } else if (argument->category == 'A' || argument->category == 'C') {
        struct buf record = {0};
        json_begin_object(&record, NULL);
        json_put_raw(&record, "v", json);
        json_end_object(&record);
        value.text = arena_take(&query->arena, &record);
        value.is_json = true;
    }
    return value;
}

/* URLs and forms */

static struct named_input split(struct query *query, const char *pair)
{
    struct scanner in = {.query = query, .at = pair};
    const char *name = scan_quoted(&in);
    if (!name)
        name = scan_copy(&in, strcspn(pair, "="));
    scan_take(&in, "=");
    return (struct named_input){name, in.at, false};
}

/* Double quotes make an argument of `"limit"=5`. A dot hands a name to an embedding. */
static bool is_query_syntax(const char *pair, const char *name)
{
    return *pair != '"' &&
           (strchr(name, '.') || strstr(name, "->") ||
            is_among(" select order limit offset and or columns on_conflict ", name));
}

/* Whether the call would fail with `name=eq.5` as a filter, and may work with it as a value. */
static bool wants_value(const function_list *overloads, const char *name)
{
    bool wanted = false;
    VEC_EACH (each, overloads) {
        const struct function *function = *each;
        const struct argument *argument = function_find_argument(function, name);
        bool is_required = argument && argument + function->default_count <
                                           function->arguments + function->argument_count;
        if (table_find_column(function->rows, name) && !is_required)
            return false;
        wanted |= argument != NULL;
    }
    return wanted;
}

static bool read_url(struct call_input *input, struct query *query, const struct request *request,
                     const function_list *overloads)
{
    VEC(const char *) tests = {0};
    bool read = true;
    for (size_t i = 0; read && i < request->argument_count; i++) {
        const char *pair = request->arguments[i];
        struct named_input named = split(query, pair);
        if (text_starts_with(pair, JSON_ARGUMENT))
            read = read_json(input, query, named.text);
        else if (!*pair || is_query_syntax(pair, named.name))
            VEC_PUSH(&input->others, pair);
        else if (parse_sees_test(named.text))
            VEC_PUSH(&tests, pair);
        else
            VEC_PUSH(&input->named, named);
    }

    VEC_EACH (pair, &tests) {
        struct named_input named = split(query, *pair);
        if (wants_value(overloads, named.name) && !call_input_find(input, named.name))
            VEC_PUSH(&input->named, named);
        else
            VEC_PUSH(&input->others, *pair);
    }
    VEC_FINI(&tests);
    return read;
}

static bool read_form(struct call_input *input, struct query *query, const struct request *request)
{
    struct request form;
    if (!body_read_form(query, request->body, &form))
        return false;
    for (size_t i = 0; i < form.argument_count; i++)
        VEC_PUSH(&input->named, split(query, form.arguments[i]));
    return true;
}

/* Other bodies */

static const char *as_bytea(struct query *query, const char *bytes, size_t len)
{
    static const char digits[] = "0123456789abcdef";
    char *text = arena_alloc(&query->arena, 2 * len + sizeof "\\x"), *out = stpcpy(text, "\\x");
    for (size_t i = 0; i < len; i++) {
        *out++ = digits[(unsigned char)bytes[i] >> 4];
        *out++ = digits[bytes[i] & 0xF];
    }
    return text;
}

static bool read_body(struct call_input *input, struct query *query, const struct request *request)
{
    input->media = request->media;
    if (request->media == MEDIA_FORM)
        return read_form(input, query, request);
    if (request->media == MEDIA_JSON || request->media == MEDIA_CSV) {
        const char *json = *request->body ? body_as_json(query, request) : "{}";
        input->media = MEDIA_JSON;
        return json && read_json(input, query, json);
    }

    input->has_names = false;
    input->whole = request->media == MEDIA_BYTES ? as_bytea(query, request->body, request->body_len)
                                                 : request->body;
    return true;
}

bool call_input_read(struct call_input *input, struct query *query, const struct request *request,
                     const function_list *overloads)
{
    input->has_names = true;
    if (!request->body)
        return read_url(input, query, request, overloads);

    for (size_t i = 0; i < request->argument_count; i++)
        VEC_PUSH(&input->others, request->arguments[i]);
    return read_body(input, query, request);
}

void call_input_fini(struct call_input *input)
{
    VEC_FINI(&input->named);
    VEC_FINI(&input->others);
}

struct argument_value call_input_value(const struct call_input *input, struct query *query,
                                       const struct function *function,
                                       const struct argument *argument)
{
    const struct named_input *named = call_input_find(input, argument->name);
    if (!named)
        return (struct argument_value){0};
    if (named->is_json)
        return convert_json(query, argument, named->text);
    if (!function->variadic || argument != &function->arguments[function->argument_count - 1])
        return (struct argument_value){.given = true, .text = named->text};

    struct buf array = {0};
    buf_add_str(&array, "{}");
    VEC_EACH (each, &input->named)
        if (strcmp(each->name, argument->name) == 0)
            quote_array_append(&array, each->text);
    return (struct argument_value){.given = true, .text = arena_take(&query->arena, &array)};
}
