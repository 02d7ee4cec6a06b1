/*
 * Where a claim is in a token, as ROWCAST_ROLE_CLAIM says it. The spellings are those that people
 * bring from PostgREST, jq and JSONPath:
 *
 *     role    .role    $.role    app_metadata.role    realm_access.roles[0]
 *     cognito:groups    https://example.com/roles    ."a.b".c    $['a.b']['c']
 *
 * Anything else, such as a filter or a wildcard, is refused: it would silently never match.
 */
#pragma once

#include "base/arena.h"
#include "base/error.h"

#include <jansson.h>

struct claim_step {
    const char *name; /* NULL for an element of an array */
    size_t index;
    /* Dots in a name without quotes may be part of it, as in a URL, or lead into an object. */
    bool is_quoted;
};

/* The first step is always a name. */
struct claim_path {
    const char *text;
    struct claim_step *steps;
    size_t count;
};

/* Borrows `text`. `source` names the setting in errors. */
MUST_CHECK bool claim_path_parse(struct claim_path *path, struct arena *arena, const char *text,
                                 const char *source, struct error *err);

/* NULL if `claims` has nothing there. */
const json_t *claim_path_find(const struct claim_path *path, const json_t *claims);
