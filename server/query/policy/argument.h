/*
 * A function is analysed once, before any call is known. Where its body says `team_id = team`, the
 * term's SQL holds a mark for the argument `team`, and each call puts a parameter in its place.
 */
#pragma once

#include "query/policy/route.h"

struct argument_mark {
    const char *start, *end;
    size_t position; /* among the function's arguments, from 0 */
};

const char *argument_mark_text(struct arena *arena, size_t position);

/* Finds the first in `sql`. */
bool argument_mark_find(const char *sql, struct argument_mark *mark);

/* The route less what it says of arguments whose text is NULL; of all, if `arguments` is NULL. */
const struct route *route_given_arguments(struct arena *arena, const struct route *route,
                                          const char *const *arguments);
