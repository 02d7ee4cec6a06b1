/* What both socket protocols do with JSON. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <jansson.h>

/* The caller owns the result. Its numbers may be rounded, and its strings hold no NUL. */
MUST_CHECK json_t *message_parse(const char *text, size_t len, long max_nesting, struct error *err);

/* Appends `,"name":"text"`. */
void message_add_text(struct buf *out, const char *name, const char *text);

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
