#include "api/supabase/filter.h"

#include "base/text.h"
#include "base/url.h"

#include <strings.h>

static const char spaces[] = " \t\r\n";

void filter_add_quoted(struct buf *query, const char *text)
{
    struct buf escaped = {0};
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            buf_add_char(&escaped, '\\');
        buf_add_char(&escaped, *text);
    }
    buf_add_char(query, '"');
    url_encode(query, buf_str(&escaped), "");
    buf_add_char(query, '"');
    buf_fini(&escaped);
}

/* From an opening quote to its closing one, or to the end of the text. */
static char *find_closing_quote(char *at)
{
    for (at++; *at && *at != '"'; at++)
        at += at[0] == '\\' && at[1];
    return at;
}

/* Cuts off and trims what precedes the first comma outside parentheses and quotes. */
static char *take_part(char **rest, bool in_list)
{
    char *part = *rest + strspn(*rest, spaces);
    char *at = part;
    for (long depth = 0; *at && (*at != ',' || depth); at += *at != '\0') {
        if (*at == '"' && (at == part || (!in_list && strchr(".(,", at[-1]))))
            at = find_closing_quote(at);
        else if (in_list)
            at += at[0] == '\\' && at[1];
        else
            depth += (*at == '(') - (*at == ')' && depth);
    }
    *rest = *at ? at + 1 : NULL;
    *at = '\0';
    return text_trim(part);
}

static char *unescape(char *text)
{
    char *to = text;
    for (const char *from = text; *from; from++)
        *to++ = *(from[0] == '\\' && from[1] ? ++from : from);
    *to = '\0';
    return text;
}

/* NULL unless quotes stand around the whole of `text`. */
static char *unquote(char *text)
{
    char *end = *text == '"' ? find_closing_quote(text) : NULL;
    if (!end || !*end || end[1])
        return NULL;
    *end = '\0';
    return unescape(text + 1);
}

static char *plain_or_quoted(char *text)
{
    char *unquoted = unquote(text);
    return unquoted ? unquoted : text;
}

static bool add_list(struct buf *query, char *list, struct error *err)
{
    size_t len = strlen(list);
    if (len < 2 || list[0] != '(' || list[len - 1] != ')')
        return error_set(err, ERR_BAD_QUERY, "write id=in.(1,2,3)",
                         "the filter's list needs parentheses");
    list[len - 1] = '\0';
    char *rest = text_trim(list + 1);
    rest = *rest ? rest : NULL;
    buf_add_char(query, '(');
    while (rest) {
        char *item = take_part(&rest, true);
        char *unquoted = unquote(item);
        if (!unquoted && (!*item || strcasecmp(item, "null") == 0))
            return error_set(err, ERR_BAD_QUERY, "put a text in double quotes, or use is.null",
                             "the filter's list has an empty item or a null");
        filter_add_quoted(query, unquoted ? unquoted : unescape(item));
        buf_add_str(query, rest ? "," : "");
    }
    buf_add_char(query, ')');
    return true;
}

static void add_pattern(struct buf *query, const char *pattern)
{
    struct buf escaped = {0};
    for (; *pattern; pattern++) {
        if (*pattern == '*')
            buf_add_char(&escaped, '\\');
        else if (pattern[0] == '\\' && pattern[1])
            buf_add_char(&escaped, *pattern++);
        buf_add_char(&escaped, *pattern);
    }
    url_encode(query, buf_str(&escaped), "");
    buf_fini(&escaped);
}

static bool is_operator(const char *name)
{
    static const char *const operators[] = {"eq",    "neq",    "lt",        "lte",  "gt",
                                            "gte",   "in",     "is",        "like", "ilike",
                                            "match", "imatch", "isdistinct"};
    for (size_t i = 0; i < COUNT_OF(operators); i++)
        if (strcmp(name, operators[i]) == 0)
            return true;
    return false;
}

static bool add_term(struct buf *query, char *term, struct error *err)
{
    static const char negation[] = "not.";
    char *equals = strchrnul(term, '=');
    char *op = equals + (*equals != '\0');
    bool negated = text_starts_with(op, negation);
    op += negated ? strlen(negation) : 0;
    char *value = strchr(op, '.');
    if (!value || equals == term)
        return error_set(err, ERR_BAD_QUERY, "write id=eq.7, and join terms with commas",
                         "a term of the filter is not column=operator.value");
    *equals = *value++ = '\0';
    if (!is_operator(op))
        return error_set(err, ERR_BAD_QUERY,
                         "use eq, neq, lt, lte, gt, gte, in, like, ilike, match, imatch, is or "
                         "isdistinct",
                         "the filter has the unknown operator \"%s\"", op);

    buf_add_char(query, '&');
    filter_add_quoted(query, plain_or_quoted(text_trim(term)));
    buf_printf(query, "=%s%s.", negated ? negation : "", op);
    if (strcmp(op, "in") == 0)
        return add_list(query, value, err);
    if (strstr(op, "like"))
        add_pattern(query, plain_or_quoted(value));
    else
        url_encode(query, plain_or_quoted(value), "");
    return true;
}

bool filter_translate(struct buf *query, const char *filter, struct error *err)
{
    char *copy = mem_strdup(filter);
    char *rest = *text_trim(copy) ? copy : NULL;
    bool translated = true;
    while (rest && translated)
        translated = add_term(query, take_part(&rest, false), err);
    free(copy);
    return translated;
}
