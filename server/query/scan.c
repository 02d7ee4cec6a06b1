#include "query/scan.h"

#include "base/text.h"

#include <ctype.h>
#include <strings.h>

/* Names, JSON keys and parentheses in one query. The items of an `in` list do not count. */
enum { MAX_QUERY_PARTS = 2000, MAX_INDEX_DIGITS = 9 };

void scan_spaces(struct scanner *in)
{
    in->at += strspn(in->at, " \t\r\n");
}

bool scan_take(struct scanner *in, const char *text)
{
    size_t len = strlen(text);
    if (strncmp(in->at, text, len) != 0)
        return false;
    in->at += len;
    return true;
}

static bool is_word_char(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '$' || (unsigned char)c >= 0x80;
}

bool scan_take_word(struct scanner *in, const char *word)
{
    size_t len = strlen(word);
    if (strncasecmp(in->at, word, len) != 0 || is_word_char(in->at[len]))
        return false;
    in->at += len;
    return true;
}

bool scan_take_mark(struct scanner *in, const char *mark)
{
    scan_spaces(in);
    bool taken = scan_take(in, mark);
    scan_spaces(in);
    return taken;
}

char *scan_copy(struct scanner *in, size_t len)
{
    in->at += len;
    return arena_strndup(&in->query->arena, in->at - len, len);
}

char *scan_quoted(struct scanner *in)
{
    if (*in->at != '"')
        return NULL;
    const char *end = in->at + 1;
    while (*end && *end != '"')
        end += end[0] == '\\' && end[1] ? 2 : 1;
    if (!*end)
        return NULL;

    char *text = arena_alloc(&in->query->arena, (size_t)(end - in->at));
    size_t len = 0;
    for (const char *c = in->at + 1; c < end; c++)
        text[len++] = *(*c == '\\' ? ++c : c);
    in->at = end + 1;
    return text;
}

bool scan_refuse(struct scanner *in, const char *expected)
{
    static const char hint[] =
        "a query looks like todos?select=id,title&done=is.false&order=id.desc; "
        "put names and list items that hold punctuation in double quotes";
    struct error *err = in->query->err;
    if (*in->at)
        error_fill(err, ERR_BAD_QUERY, hint, "expected %s at \"%s\"", expected, in->at);
    else
        error_fill(err, ERR_BAD_QUERY, hint, "expected %s after \"%s\"", expected, in->argument);
    error_set_detail(err, in->argument);
    return false;
}

bool scan_expect(struct scanner *in, const char *mark)
{
    return scan_take(in, mark) || scan_refuse(in, arena_printf(&in->query->arena, "\"%s\"", mark));
}

bool scan_end(struct scanner *in)
{
    scan_spaces(in);
    return !*in->at || scan_refuse(in, "the end of the argument");
}

static bool count_part(struct scanner *in)
{
    if (++in->query->part_count <= MAX_QUERY_PARTS)
        return true;
    return error_set(in->query->err, ERR_BAD_QUERY, "use in.(…) for a long list of values",
                     "the query has more than %d names and parentheses", MAX_QUERY_PARTS);
}

static bool is_name_char(const char *c)
{
    return is_word_char(*c) || *c == ' ' || (c[0] == '-' && c[1] != '>');
}

static bool is_json_key_char(const char *c)
{
    return *c && !strchr("():.,>=\"", *c) && !(c[0] == '-' && c[1] == '>');
}

/* A quoted text, or a run of allowed characters without the spaces around it. */
static bool scan_text(struct scanner *in, bool (*allowed)(const char *), const char *what,
                      const char **text)
{
    scan_spaces(in);
    *text = scan_quoted(in);
    if (!*text) {
        size_t len = 0;
        while (allowed(in->at + len))
            len++;
        while (len && isspace((unsigned char)in->at[len - 1]))
            len--;
        if (!len)
            return scan_refuse(in, what);
        *text = scan_copy(in, len);
    }
    scan_spaces(in);
    return count_part(in);
}

bool scan_name(struct scanner *in, const char **name)
{
    return scan_text(in, is_name_char, "a name", name);
}

static bool scan_json_step(struct scanner *in, struct json_step *step)
{
    step->as_text = scan_take(in, ">");
    scan_spaces(in);
    bool quoted = *in->at == '"';
    if (!scan_text(in, is_json_key_char, "a JSON key or index", &step->key))
        return false;

    const char *digits = step->key + (step->key[0] == '-');
    size_t len = text_count_digits(digits);
    if (!quoted && len && len <= MAX_INDEX_DIGITS && !digits[len]) {
        step->index = (int)strtol(step->key, NULL, 10);
        step->key = NULL;
    }
    return true;
}

bool scan_json_path(struct scanner *in, struct json_step **path)
{
    for (; scan_take(in, "->"); path = &(*path)->next) {
        *path = SCAN_NEW(in, struct json_step);
        if (!scan_json_step(in, *path))
            return false;
    }
    return true;
}

bool scan_field(struct scanner *in, struct field *field)
{
    return scan_name(in, &field->name) && scan_json_path(in, &field->path);
}

bool scan_open(struct scanner *in)
{
    long limit = in->query->settings->max_nesting;
    if (!scan_take_mark(in, "("))
        return scan_refuse(in, "\"(\"");
    if (++in->depth > limit)
        return error_set(in->query->err, ERR_TOO_DEEP,
                         "flatten the query, or raise ROWCAST_MAX_NESTING",
                         "the query is nested more than %ld deep", limit);
    return count_part(in);
}

bool scan_close(struct scanner *in)
{
    in->depth--;
    return scan_take_mark(in, ")") || scan_refuse(in, "\",\" or \")\"");
}
