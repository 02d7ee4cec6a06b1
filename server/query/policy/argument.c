#include "query/policy/argument.h"

#include "query/policy/words.h"

/* `$1` counts from 1, as in SQL. Terms hold no other parameters, and a string may hold anything. */
const char *argument_mark_text(struct arena *arena, size_t position)
{
    return arena_printf(arena, "$%zu", position + 1);
}

bool argument_mark_find(const char *sql, struct argument_mark *mark)
{
    if (!strchr(sql, '$'))
        return false;

    struct arena scratch = {0};
    const struct word *word = words_split(&scratch, sql);
    while (word->kind != WORD_END && !word_is(word, "$"))
        word++;
    bool found = word->kind != WORD_END;
    if (found) {
        char *end;
        size_t number = strtoul(word->start + 1, &end, 10);
        *mark = (struct argument_mark){word->start, end, number - 1};
    }
    arena_fini(&scratch);
    return found;
}

static bool lacks_argument(const struct term *term, const char *const *arguments)
{
    struct argument_mark mark = {.end = term->sql};
    while (argument_mark_find(mark.end, &mark))
        if (!arguments || !arguments[mark.position])
            return true;
    return false;
}

/* Routes have no NOT, so one that says less of a part holds for more rows, never for fewer. */
const struct route *route_given_arguments(struct arena *arena, const struct route *route,
                                          const char *const *arguments)
{
    if (route->source)
        return lacks_argument(route->source, arguments) ? &route_always : route;
    if (!route->child_count)
        return route;

    const struct route *joined = route->kind == ROUTE_AND ? &route_always : &route_never;
    for (size_t i = 0; i < route->child_count; i++)
        joined = route_join(arena, route->kind, joined,
                            route_given_arguments(arena, route->children[i], arguments));
    return joined;
}
