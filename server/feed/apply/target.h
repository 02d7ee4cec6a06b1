/* The database that events are written to, and what is known of its tables. */
#pragma once

#include "base/arena.h"
#include "base/hash.h"
#include "base/settings.h"
#include "feed/apply/pipeline.h"
#include "feed/record.h"

struct target_column {
    struct json_span json_name;
    const char *sql_name;
    const char *equals;                     /* SQL that compares it with a value, as a key does */
    const char *before_param, *after_param; /* SQL that makes a parameter its value */
    const char *cast;                       /* the same, for a value's text form */
    bool is_json;                           /* json, and not jsonb */
    bool takes_json;                        /* its parameter is JSON, not a string's text */
    bool takes_json_null;                   /* null cannot mean NULL */
    bool generated, always_identity;
    bool generated_in_source;
};

struct target_table {
    Oid oid;
    const char *name; /* qualified, and quoted where it must be */
    const char *only; /* "ONLY " where there could be inheritance children */
    struct target_column *columns;
    size_t column_count;
    bool has_deferrable;
    bool warned_of_no_key;
    bool has_loose_identity; /* GENERATED ALWAYS outside the key: no UPDATE can follow it */
    UT_hash_handle hh;
};

struct target {
    struct pipeline pipeline;
    struct target_table *tables; /* by their names as events spell them */
    struct arena arena;
    struct buf scratch;

    /* About the line that was parsed last: see encoding.h. */
    bool has_raw_values; /* its values are in the database's encoding, and its names in UTF-8 */
    struct buf raw_line;
    struct arena raw_arena;
};

/* Close it after a failure too. */
MUST_CHECK bool target_open(struct target *target, const char *url, const struct settings *settings,
                            struct error *err);
void target_close(struct target *target);

/* Parses a line, with the source's own bytes if they are not UTF-8 and the target can hold them. */
MUST_CHECK bool target_parse(struct target *target, struct record *record, const char *line,
                             size_t len, struct error *err);

/* Has the session read `money` as the source spelled it. Ignores all but schema events. */
MUST_CHECK bool target_adopt_money(struct target *target, const struct record *schema,
                                   struct error *err);

/* Fails for a table that is missing, or that would not end up as the events say. */
MUST_CHECK struct target_table *target_table(struct target *target, const struct record *record,
                                             struct error *err);

/* Tables may have changed: all that target_table() gave is void. */
void target_forget_tables(struct target *target);

/* NULL if there is none. The search starts after `previous`, which may be NULL. */
struct target_column *target_column(const struct target_table *table, struct json_span name,
                                    const struct target_column *previous);

/*
 * An ordinary query, after all that was sent, and with a pinned search path. What is sent
 * through the pipeline has the login's, which the table's own checks may need. The caller clears
 * the result.
 */
MUST_CHECK PGresult *target_query(struct target *target, const char *sql, int param_count,
                                  const char *const *params, struct error *err);
