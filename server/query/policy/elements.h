/*
 * Where the elements of a list come from. `room IN (SELECT my_rooms())` and `room = ANY (rooms())`
 * are routed by the whole list where it can be lifted. One that depends on the clock cannot be. The
 * query behind it can still be routed by, as an EXISTS is: without the conditions that use the
 * clock, which only admits more rows.
 */
#pragma once

#include "query/policy/tree.h"

/* Each element is NULL, or equals `value` for some rows that meet the conditions of `select`. */
struct elements {
    const struct select *select; /* NULL if it is not known */
    const struct expr *value;
};

/* `type` is that of the value which is looked for among them. */
struct elements elements_of_rows(const struct select *rows, Oid type);
struct elements elements_of_array(const struct expr *array, Oid type);
