/*
 * A statement being written. Text from a query enters it in three ways only: values as parameters,
 * labels as quoted identifiers, and JSON keys and search languages as quoted literals, which lets
 * an index on the expression match. Everything else comes from the catalog or from fixed lists.
 *
 * A node's table is called t0, t1, … after its depth, and its junction table j1, j2, ….
 */
#pragma once

#include "base/vec.h"
#include "query/operator.h"
#include "query/tree.h"

struct sql {
    struct query *query;
    struct buf text;
    VEC(const char *) params;
    const char *root_source;    /* read in place of the root's table, unless NULL */
    struct guard_cache *guards; /* for the query's catalog, or NULL */
    const char *root_columns;   /* more for the root's page, each after a comma; may be NULL */
};

void sql_add(struct sql *sql, const char *text);
#define sql_printf(sql, ...) buf_printf(&(sql)->text, __VA_ARGS__)

/* `value` is borrowed. The same pointer always gets the same number. */
void sql_add_param(struct sql *sql, const char *value);

/* A call of `function` with the whole row of the table at `depth`. */
void sql_add_row_call(struct sql *sql, const struct function *function, int depth);

/* The column may be a computed one. */
void sql_add_column(struct sql *sql, char prefix, int depth, const struct column *column);

struct sql_column {
    char prefix;
    int depth;
    const struct column *column;
};

void sql_add_equality(struct sql *sql, struct sql_column left, struct sql_column right);

/* The field's own operator or aggregate called `name`, or NULL. */
const struct overload *sql_find_overload(const struct sql *sql, const struct field *field,
                                         const char *name);

/* Every column of the node's table that the role may read, or NULL if there is none. */
void sql_add_readable_columns(struct sql *sql, const struct node *node);

/* The equalities of the last hop to `embed`, and of the hop to its junction table. */
void sql_add_target_join(struct sql *sql, const struct node *embed);
void sql_add_junction_join(struct sql *sql, const struct node *embed);

/* A filter that tests an embedding repeats that one's filters, so text can grow exponentially. */
bool sql_is_too_long(const struct sql *sql);

/* Moves the text to `arena`, keeping the parameters. Refuses the query if it is too long. */
MUST_CHECK const char *sql_take(struct sql *sql, struct arena *arena);

const char **sql_copy_params(const struct sql *sql, struct arena *arena);
void sql_fini(struct sql *sql);
