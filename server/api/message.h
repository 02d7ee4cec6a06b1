/* What both socket protocols do with JSON. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/json_span.h"

#include <jansson.h>

/*
 * The caller owns the result. Its numbers may be rounded, and its strings hold no NUL. No object
 * has a name twice, so what is checked in the result holds for the text that is passed on.
 */
MUST_CHECK json_t *message_parse(const char *text, size_t len, long max_nesting, struct error *err);

/* The value in a text that message_parse() took, as it is written, without the space around it. */
struct json_span message_span(const char *text, size_t len);

/* Fails as message_parse() does, or narrows `*text` to its value. */
MUST_CHECK bool message_check_value(struct json_span *text, long max_nesting, struct error *err);

/* NULL unless `object` has such a member and it is a string. */
static inline const char *message_text(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

static inline bool message_lacks(const json_t *object, const char *name)
{
    const json_t *member = json_object_get(object, name);
    return !member || json_is_null(member);
}
