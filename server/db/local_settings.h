/*
 * Settings that an identity brings into a transaction beside its role and claims, such as
 * request.headers. A list of them is a name, its value, the next name and so on, each ended by a
 * NUL. As in PostgreSQL, letter case does not matter in names.
 */
#pragma once

#include "base/buf.h"

#include <stdbool.h>

#define ONE_CLAIM_PREFIX "request.jwt.claim."

/* A zeroed one stands before the first. */
struct local_setting {
    const char *name, *value;
};

void local_settings_add(struct buf *list, const char *name, const char *value);

/* Moves `setting` on. False after the last. */
bool local_settings_next(const struct buf *list, struct local_setting *setting);

/* The last value given for `name`, or NULL. */
const char *local_settings_find(const struct buf *list, const char *name);

/* Adds request.jwt.claim.NAME for each member of the JSON object `claims` that can have one. */
void local_settings_add_claims(struct buf *list, const char *claims);
