#include "query/policy/usage.h"

#include "db/types.h"
#include "query/policy/words.h"

#include <fnmatch.h>

/* A longer path takes the whole document. This bounds the depth of the tree of inputs. */
enum { MAX_PATH_KEYS = 8 };

const struct usage usage_presence = {.need = NEED_PRESENCE};
static const struct usage usage_uuid = {.need = NEED_UUID};
static const struct usage usage_no_member = {.need = NEED_DOCUMENT};

static const char *string_of(const struct expr *expr)
{
    return expr->kind == EXPR_CONSTANT && strchr(expr->before, '\'') ? expr->name : NULL;
}

const char *constant_text(const struct expr *expr)
{
    while (expr->kind == EXPR_CAST && (expr->type == TYPE_TEXT || expr->type == TYPE_VARCHAR))
        expr = expr->args.items[0];
    return string_of(expr);
}

/* A cast can fail, so it adds to the usage whatever decides that. */
const struct usage *usage_through_cast(const struct usage *usage, Oid type)
{
    if (!usage || usage->need == NEED_VALUE)
        return NULL;
    if (type == TYPE_TEXT || type == TYPE_VARCHAR)
        return usage;

    bool wants_document = usage->key || usage->need == NEED_DOCUMENT;
    if (type == TYPE_UUID)
        return wants_document ? NULL : &usage_uuid;
    if (type != TYPE_JSON && type != TYPE_JSONB)
        return NULL;
    if (wants_document)
        return usage;
    return usage->need == NEED_PRESENCE ? &usage_no_member : NULL;
}

static const struct usage *of_member(struct arena *arena, const char *key, const struct usage *rest)
{
    struct usage usage = {.key = key, .rest = rest};
    return key ? arena_copy(arena, &usage, sizeof usage) : NULL;
}

/* For '{app,org}'. An array with quotes or spaces in it is not taken apart. */
static const struct usage *of_path(struct arena *arena, const struct expr *array,
                                   const struct usage *usage)
{
    bool is_cast = array->kind == EXPR_CAST && array->type == TYPE_TEXT_ARRAY;
    const char *text = string_of(is_cast ? array->args.items[0] : array);
    if (!text || strlen(text) > 256 || fnmatch("{+([A-Za-z0-9_,])}", text, FNM_EXTMATCH) != 0)
        return NULL;

    char *keys = arena_strndup(arena, text + 1, strlen(text) - 2);
    size_t count = 1;
    for (char *comma; (comma = strrchr(keys, ',')); *comma = '\0', count++)
        usage = of_member(arena, comma + 1, usage);
    return count <= MAX_PATH_KEYS ? of_member(arena, keys, usage) : NULL;
}

const struct usage *usage_through_keys(struct arena *arena, const struct usage *usage,
                                       struct exprs keys)
{
    /* Where a key is not known, all of the member that the keys before it lead to is taken. */
    for (size_t i = keys.count; i--;)
        usage = i < MAX_PATH_KEYS ? of_member(arena, constant_text(keys.items[i]), usage) : NULL;
    return usage;
}

const struct usage *usage_through_operator(struct arena *arena, const struct usage *usage,
                                           const char *op, const struct expr *b)
{
    if (is_among(" -> ->> ", op))
        return of_member(arena, constant_text(b), usage);
    if (is_among(" #> #>> ", op))
        return of_path(arena, b, usage);
    return strcmp(op, "?") == 0 ? of_member(arena, constant_text(b), &usage_presence) : NULL;
}

const struct usage *usage_through_nullif(const struct usage *usage, const struct expr *b)
{
    const char *text = constant_text(b);
    return text && !*text ? usage : NULL;
}
