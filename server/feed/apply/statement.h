/*
 * Builds one statement about a row. Names come from the target's catalog and values go as
 * parameters, so nothing in an event becomes SQL. The first failure sticks until it is sent.
 */
#pragma once

#include "feed/apply/target.h"

struct statement {
    const struct target_table *table;
    bool has_raw_values; /* as in struct target; the caller sets it for each event */
    struct buf sql;
    struct buf values;   /* each ends with a NUL */
    VEC(size_t) offsets; /* in `values`; SIZE_MAX for NULL */
    VEC(const char *) params;
    bool failed;
    struct error failure;
};

/* A JSON object of values by column, and one of the text forms that stand in for some of them. */
struct image {
    struct json_span values, texts;
};

/* How each member of a row is spelled. Generated columns are only ever named or compared. */
enum clause {
    CLAUSE_KEY_NAMES,     /* a, b */
    CLAUSE_NAMES,         /* a, b */
    CLAUSE_VALUES,        /* $1, $2 */
    CLAUSE_SET,           /* a = $1, b = $2 */
    CLAUSE_SET_EXCLUDED,  /* a = excluded.a, b = excluded.b */
    CLAUSE_EQUAL,         /* a = $1 AND b = $2 */
    CLAUSE_SAME_IDENTITY, /* the same, of GENERATED ALWAYS identity columns alone */
    CLAUSE_SAME_VALUE,    /* the same for any type, and NULL */
};

/* Starts with `verb` and the table. */
void statement_begin(struct statement *statement, const char *verb,
                     const struct target_table *table);

/* Adds `text`, then the clause for `row`. Returns whether that has a member. */
bool statement_add(struct statement *statement, const char *text, enum clause clause,
                   struct image row);

/* INSERT … VALUES (…) ON CONFLICT (key), for the caller to finish. */
void statement_begin_insert(struct statement *statement, const struct target_table *table,
                            struct image row, struct image key);

MUST_CHECK bool statement_send(struct statement *statement, struct pipeline *pipeline,
                               enum expectation expectation, struct error *err);

void statement_fini(struct statement *statement);

/* An "unavailable" column that the target does not compute; for choice one that the source does. */
const struct target_column *missing_value(const struct target_table *table,
                                          const struct record *record);
