/* Encodes a draft (result.h) as each kind of update. */
#pragma once

#include "realtime/diff/resume.h"
#include "realtime/diff/update.h"

/* For the draft of a full read. */
struct update *patch_encode_rows(const struct draft *draft);

/*
 * The way from `result` to the draft, or NULL if they look the same. With `by_columns`, wide rows
 * that the result holds are sent as the columns that changed.
 */
struct update *patch_encode(const struct result *result, const struct draft *draft,
                            bool by_columns);

/* The way from a resume's rows to the draft of a full read, or NULL if none of them can stay. */
struct update *patch_encode_resumed(const struct resume *resume, const struct draft *draft);
