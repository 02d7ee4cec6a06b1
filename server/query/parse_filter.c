/*
 * Filters: `column=not.op(modifier).value`, and groups of `column.not.op(modifier).value`.
 * A value runs to the end of its argument; in a group or a list it ends at "," or ")" unless it
 * stands in double quotes.
 */
#include "query/parse.h"

#include "base/quote.h"

static const struct filter_operator operators[] = {
    {"eq", "=", OPERAND_VALUE, true},
    {"neq", "<>", OPERAND_VALUE, true},
    {"gt", ">", OPERAND_VALUE, true},
    {"gte", ">=", OPERAND_VALUE, true},
    {"lt", "<", OPERAND_VALUE, true},
    {"lte", "<=", OPERAND_VALUE, true},
    {"like", "~~", OPERAND_PATTERN, true},
    {"ilike", "~~*", OPERAND_PATTERN, true},
    {"match", "~", OPERAND_VALUE, true},
    {"imatch", "~*", OPERAND_VALUE, true},
    {"in", "=", OPERAND_LIST, false},
    {"is", "IS", OPERAND_KEYWORD, false},
    {"isdistinct", "=", OPERAND_VALUE, false},
    {"cs", "@>", OPERAND_VALUE, false},
    {"cd", "<@", OPERAND_VALUE, false},
    {"ov", "&&", OPERAND_VALUE, false},
    {"sl", "<<", OPERAND_VALUE, false},
    {"sr", ">>", OPERAND_VALUE, false},
    {"nxr", "&<", OPERAND_VALUE, false},
    {"nxl", "&>", OPERAND_VALUE, false},
    {"adj", "-|-", OPERAND_VALUE, false},
    {"fts", "to_tsquery", OPERAND_SEARCH, false},
    {"plfts", "plainto_tsquery", OPERAND_SEARCH, false},
    {"phfts", "phraseto_tsquery", OPERAND_SEARCH, false},
    {"wfts", "websearch_to_tsquery", OPERAND_SEARCH, false},
};

static bool parse_modifier(struct scanner *in, struct condition *test)
{
    if (test->op->operand == OPERAND_SEARCH && scan_take(in, "("))
        return scan_name(in, &test->language) && scan_expect(in, ")");
    if (test->op->quantifiable && scan_take(in, "(any)"))
        test->quantifier = "ANY";
    else if (test->op->quantifiable && scan_take(in, "(all)"))
        test->quantifier = "ALL";
    return true;
}

static bool parse_operator(struct scanner *in, struct condition *test)
{
    test->negated = scan_take(in, "not.");
    for (size_t i = 0; i < COUNT_OF(operators); i++) {
        if (scan_take_word(in, operators[i].name)) {
            test->op = &operators[i];
            return parse_modifier(in, test) && scan_expect(in, ".");
        }
    }
    return scan_refuse(in, "an operator (eq, neq, gt, gte, lt, lte, like, ilike, match, imatch, "
                           "in, is, isdistinct, cs, cd, ov, sl, sr, nxr, nxl, adj, fts, plfts, "
                           "phfts or wfts)");
}

bool parse_sees_test(const char *text)
{
    struct scanner in = {.at = text};
    scan_take(&in, "not.");
    for (size_t i = 0; i < COUNT_OF(operators); i++) {
        if (!scan_take_word(&in, operators[i].name))
            continue;
        const char *modifier_end = *in.at == '(' ? strchr(in.at, ')') : NULL;
        return *(modifier_end ? modifier_end + 1 : in.at) == '.';
    }
    return false;
}

static bool parse_keyword(struct scanner *in, struct condition *test)
{
    static const char *const keywords[][2] = {
        {"null", "NULL"},   {"not_null", "NOT NULL"}, {"true", "TRUE"},
        {"false", "FALSE"}, {"unknown", "UNKNOWN"},
    };
    for (size_t i = 0; i < COUNT_OF(keywords); i++) {
        if (scan_take_word(in, keywords[i][0])) {
            test->value = keywords[i][1];
            return true;
        }
    }
    return scan_refuse(in, "null, not_null, true, false or unknown");
}

/* Quotes count only around the whole item: clients do not escape those inside one. */
static char *take_item(struct scanner *in)
{
    const char *start = in->at;
    char *quoted = scan_quoted(in);
    if (quoted && (*in->at == ',' || *in->at == ')'))
        return quoted;
    in->at = start;
    return scan_copy(in, strcspn(start, ",)"));
}

static bool parse_list(struct scanner *in, struct condition *test)
{
    if (!scan_take_mark(in, "("))
        return scan_refuse(in, "a list such as (1,2,3)");
    struct buf array = {0};
    buf_add_str(&array, "{}");
    struct name **tail = &test->items;
    for (bool more = *in->at != ')'; more; more = scan_take(in, ",")) {
        *tail = SCAN_NEW(in, struct name);
        (*tail)->text = take_item(in);
        quote_array_append(&array, (*tail)->text);
        tail = &(*tail)->next;
    }
    test->quantifier = "ANY";
    test->value = arena_take(&in->query->arena, &array);
    return scan_expect(in, ")");
}

/* An array or a JSON object keeps its commas: it runs to the brace that closes it. */
static char *take_braces(struct scanner *in)
{
    size_t len = 0;
    bool quoted = false;
    for (long depth = 0; in->at[len] && (depth || !len); len++) {
        char c = in->at[len];
        if (c == '\\' && in->at[len + 1])
            len++;
        else if (c == '"')
            quoted = !quoted;
        else if (!quoted)
            depth += (c == '{') - (c == '}');
    }
    return scan_copy(in, len);
}

/* `*` stands for `%`, which URLs must escape. LIKE itself reads `\*` as a literal star. */
static void translate_stars(char *pattern)
{
    for (char *c = pattern; *c; c++) {
        if (*c == '\\' && c[1])
            c++;
        else if (*c == '*')
            *c = '%';
    }
}

static char *take_value(struct scanner *in)
{
    if (!in->depth)
        return scan_copy(in, strlen(in->at));
    return *in->at == '{' ? take_braces(in) : take_item(in);
}

bool parse_test(struct scanner *in, struct condition *test)
{
    test->kind = CONDITION_TEST;
    if (!parse_operator(in, test))
        return false;
    if (test->op->operand == OPERAND_KEYWORD)
        return parse_keyword(in, test);
    if (test->op->operand == OPERAND_LIST)
        return parse_list(in, test);

    char *value = take_value(in);
    if (test->op->operand == OPERAND_PATTERN)
        translate_stars(value);
    test->value = value;
    return true;
}

bool parse_connective(struct scanner *in, char follower, struct condition *group)
{
    struct scanner ahead = *in;
    bool negated = scan_take(&ahead, "not.");
    bool any = scan_take(&ahead, "or");
    if (!any && !scan_take(&ahead, "and"))
        return false;
    scan_spaces(&ahead);
    if (*ahead.at != follower)
        return false;
    *in = ahead;
    group->kind = any ? CONDITION_OR : CONDITION_AND;
    group->negated = negated;
    return true;
}

static bool parse_member(struct scanner *in, struct condition *member)
{
    if (parse_connective(in, '(', member))
        return parse_group(in, member);
    return scan_field(in, &member->field) && scan_expect(in, ".") && parse_test(in, member);
}

bool parse_group(struct scanner *in, struct condition *group)
{
    if (!scan_open(in))
        return false;
    struct condition **tail = &group->children;
    do {
        *tail = SCAN_NEW(in, struct condition);
        if (!parse_member(in, *tail))
            return false;
        tail = &(*tail)->next;
    } while (scan_take_mark(in, ","));
    return scan_close(in);
}
