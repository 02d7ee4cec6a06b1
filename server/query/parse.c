#include "query/parse.h"

#include "base/text.h"
#include "base/url.h"
#include "base/utf8.h"

static bool refuse_repeat(struct scanner *in)
{
    return error_set(in->query->err, ERR_BAD_QUERY, "give it once; lists take commas",
                     "an argument is given twice: %s", in->argument);
}

static bool parse_count(struct scanner *in, long *count)
{
    size_t len = text_count_digits(in->at);
    if (!len || len > MAX_NUMBER_DIGITS)
        return scan_refuse(in, "a number of rows, 0 or more");
    *count = strtol(scan_copy(in, len), NULL, 10);
    return true;
}

static bool parse_names(struct scanner *in, struct name **names)
{
    do {
        *names = SCAN_NEW(in, struct name);
        if (!scan_name(in, &(*names)->text))
            return false;
        names = &(*names)->next;
    } while (scan_take(in, ","));
    return true;
}

static bool parse_ordering(struct scanner *in, struct ordering *ordering)
{
    if (!scan_field(in, &ordering->field))
        return false;
    if (!ordering->field.path && scan_take(in, "(")) {
        ordering->embed_name = ordering->field.name;
        if (!scan_field(in, &ordering->field) || !scan_expect(in, ")"))
            return false;
    }
    if (!scan_take_word(in, ".asc"))
        ordering->descending = scan_take_word(in, ".desc");
    if (!scan_take_word(in, ".nullslast"))
        ordering->nulls_first = scan_take_word(in, ".nullsfirst") || ordering->descending;
    return !scan_take(in, ".") || scan_refuse(in, "asc, desc, nullsfirst or nullslast");
}

static bool parse_order(struct scanner *in, struct ordering **order)
{
    do {
        *order = SCAN_NEW(in, struct ordering);
        if (!parse_ordering(in, *order))
            return false;
        order = &(*order)->next;
    } while (scan_take_mark(in, ","));
    return true;
}

/* Any argument but `select`. A prefix such as `author.` hands the rest to that embedding. */
static bool parse_argument(struct scanner *in, struct node *node)
{
    struct query *query = in->query;
    if (scan_take(in, "order="))
        return node->order ? refuse_repeat(in) : parse_order(in, &node->order);
    if (scan_take(in, "limit="))
        return node->limit != NO_LIMIT ? refuse_repeat(in) : parse_count(in, &node->limit);
    if (scan_take(in, "offset="))
        return node->offset ? refuse_repeat(in) : parse_count(in, &node->offset);
    if (!node->parent && scan_take(in, "columns="))
        return query->columns ? refuse_repeat(in) : parse_names(in, &query->columns);
    if (!node->parent && scan_take(in, "on_conflict="))
        return query->on_conflict ? refuse_repeat(in) : parse_names(in, &query->on_conflict);

    struct condition *condition = SCAN_NEW(in, struct condition);
    if (parse_connective(in, '=', condition)) {
        LL_APPEND(node->conditions, condition);
        return scan_expect(in, "=") && parse_group(in, condition);
    }
    if (!scan_field(in, &condition->field))
        return false;
    if (!condition->field.path && scan_take(in, ".")) {
        struct node *embed = query_require_embed(query, node, condition->field.name);
        return embed && parse_argument(in, embed);
    }
    LL_APPEND(node->conditions, condition);
    return scan_expect(in, "=") && parse_test(in, condition);
}

/* `select` goes in a pass of its own, first, because other arguments name its embeddings. */
static bool parse_pass(struct query *query, const char *const *arguments, size_t count,
                       bool select_pass)
{
    struct node *root = query->root;
    for (size_t i = 0; i < count; i++) {
        struct scanner in = {.query = query, .argument = arguments[i], .at = arguments[i]};
        if (scan_take(&in, "select=") != select_pass || !*in.at)
            continue;
        if (select_pass && root->outputs)
            return refuse_repeat(&in);
        if (!(select_pass ? parse_select(&in, root) : parse_argument(&in, root)) || !scan_end(&in))
            return false;
    }
    return true;
}

static bool refuse_encoding(struct query *query)
{
    return error_set(query->err, ERR_BAD_QUERY, "write a literal % as %25",
                     "once decoded, the query holds a NUL or is not UTF-8");
}

bool parse_check_encoding(struct query *query, const struct request *request)
{
    bool valid = utf8_is_valid(request->table, strlen(request->table));
    for (size_t i = 0; i < request->argument_count; i++)
        valid &= utf8_is_valid(request->arguments[i], strlen(request->arguments[i]));
    return valid || refuse_encoding(query);
}

bool query_parse(struct query *query, const char *table, const char *const *arguments,
                 size_t argument_count)
{
    query->root = ARENA_NEW(&query->arena, struct node, 1);
    *query->root = (struct node){.name = table, .label = table, .limit = NO_LIMIT};
    return parse_pass(query, arguments, argument_count, true) &&
           parse_pass(query, arguments, argument_count, false);
}

bool parse_query_string(struct query *query, const char *text, struct request *request)
{
    size_t count = 1;
    for (const char *c = text; *c; c++)
        count += *c == '&';
    const char **arguments = ARENA_NEW(&query->arena, const char *, count);
    request->arguments = arguments;
    request->argument_count = 0;

    for (char *rest = arena_strdup(&query->arena, text); rest;) {
        char *argument = strsep(&rest, "&");
        if (!url_decode(argument))
            return refuse_encoding(query);
        if (*argument)
            arguments[request->argument_count++] = argument;
    }
    return true;
}

bool parse_url(struct query *query, const char *text, struct request *request)
{
    size_t len = strcspn(text, "?");
    char *table = arena_strndup(&query->arena, text, len);
    *request = (struct request){.schema = "public", .table = table};
    return (url_decode(table) || refuse_encoding(query)) &&
           parse_query_string(query, text + len + (text[len] == '?'), request);
}
