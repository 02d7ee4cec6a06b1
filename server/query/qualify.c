#include "query/qualify.h"

#include "base/buf.h"
#include "query/operator.h"
#include "query/policy/words.h"

#include <ctype.h>

/* PostgreSQL prints keywords in capitals, and quotes a name that has any. */
static bool is_identifier(const struct word *word)
{
    return word->kind == WORD_QUOTED ||
           (word->kind == WORD_BARE &&
            (islower((unsigned char)*word->start) || *word->start == '_'));
}

/* A type has parentheses too: `::numeric(5,2)`, `::character varying(5)`. */
static bool is_unqualified_call(const struct word *word, const struct word *before)
{
    bool is_type = (word_is(before, ":") && word_is(before - 1, ":")) || is_identifier(before) ||
                   word_is(before, "as") || word_is(before, "returning");
    return is_identifier(word) && word_is(word + 1, "(") && !word_is(before, ".") && !is_type;
}

/* One with a schema is printed inside OPERATOR(), and `=>` names an argument. */
static size_t unqualified_operator_len(const struct word *word)
{
    size_t len = strspn(word->start, "+-*/<>=~!@#%^&|`?");
    bool is_bare = word->start[len] == ' ' && strchr(" (", word->start[-1]);
    return is_bare && strncmp(word->start, "=> ", 3) != 0 ? len : 0;
}

const char *qualify_built_ins(struct arena *arena, const char *expression)
{
    struct buf sql = {0};
    const struct word *word = words_split(arena, arena_printf(arena, "(%s)", expression));
    buf_add_char(&sql, '(');
    for (word++; word->kind != WORD_END;) {
        size_t len = unqualified_operator_len(word);
        if (len)
            buf_printf(&sql, BUILT_IN("%.*s"), (int)len, word->start);
        else
            buf_printf(&sql, "%s%.*s", is_unqualified_call(word, word - 1) ? "pg_catalog." : "",
                       (int)(word[1].start - word->start), word->start);
        word += len ? len : 1;
    }
    return arena_take(arena, &sql);
}
