/*
 * SQL with its names resolved: a policy together with every function, view and other policy that it
 * runs, each bound anew where it is used. Only what routing reasons about has a kind of its own.
 * Any node can be written out again as `before`, its arguments with `between` them, and `after`.
 */
#pragma once

#include "schema/catalog.h"

#include <string.h>

/* What an expression depends on or may contain. A node has the traits of its arguments too. */
enum trait {
    READS_CLAIMS = 1 << 0,
    READS_ROLE = 1 << 1,
    READS_TABLES = 1 << 2,
    READS_PATH = 1 << 3,     /* the search path decides what one of its names means */
    UNDER_POLICY = 1 << 4,   /* row-level security applies to a table that it reads */
    UNSTABLE = 1 << 5,       /* it can change with no write that capture sees */
    OPAQUE = 1 << 6,         /* part of it was only scanned for names */
    FOLDS_IDENTITY = 1 << 7, /* a cached plan would keep the value from an earlier run */
    SETS_SETTINGS = 1 << 8,  /* which last until the transaction ends */
    TRAPS_ERRORS = 1 << 9,   /* it has an exception handler; what is OPAQUE may too */
    ANY_SETTING = 1 << 10,   /* it may read settings other than the analysis's inputs */
    EFFECTS = (1 << 11) - 1, /* the traits above, which show through a call or a view */

    LOOSE_EQUALITY = 1 << 11, /* texts that differ may be equal */
    FOREIGN_TYPE = 1 << 12,   /* a type whose operators are not built in */
    MAY_AGGREGATE = 1 << 13,
    ACROSS_ROWS = 1 << 14, /* a window function or a grouping set */
    HAS_COLUMN = 1 << 15,
    RETURNS_SET = 1 << 16,
};

/* Where a node, lifted out of its place, still means the same and is allowed to run. */
enum reader {
    AS_CLIENT = 1 << 0,
    AS_LOGIN = 1 << 1, /* with the client's claims */
    AS_FACET = 1 << 2, /* as the login role, for any row: it never fails */
    AS_TERM = AS_CLIENT | AS_LOGIN,
    AS_ANYONE = AS_TERM | AS_FACET,
};

enum expr_kind {
    EXPR_OTHER,
    EXPR_CONSTANT,
    EXPR_COLUMN,  /* `name` of `source`; with no name, the source itself */
    EXPR_CAST,    /* with no length limit; `name` is "citext" or NULL */
    EXPR_BUILTIN, /* a call of `name` */
    EXPR_CALL,    /* of a user's function */
    EXPR_OPERATOR,
    EXPR_ANY, /* args[0] `name` ANY (args[1]) */
    EXPR_IN,  /* args[0] IN args[1], which is an EXPR_SELECT */
    EXPR_AND,
    EXPR_OR,
    EXPR_IS_TRUE,
    EXPR_IS_NOT_NULL,
    EXPR_CHOICE, /* it has the value of one of its arguments: CASE, COALESCE */
    EXPR_WHEN,   /* args[1], given that args[0] holds */
    EXPR_ARRAY,
    EXPR_ARRAY_OF_ROWS, /* ARRAY(args[0]), which is an EXPR_SELECT */
    EXPR_ROW,
    EXPR_EXISTS,
    EXPR_SELECT, /* in parentheses: rows, or the one value that they hold */
};

struct exprs {
    const struct expr **items;
    size_t count;
};

struct expr {
    enum expr_kind kind;
    const char *name;
    Oid type; /* 0 if it is not known */
    unsigned traits;
    unsigned readers; /* of this node alone */
    const char *before, *between, *after;
    struct exprs args;

    struct source *source;
    const struct column *column; /* if `source` is a table or a view */
    const struct select *select;
    const struct expr *value; /* of a call: its body, with the arguments in place; or NULL */
};

/* An item of a FROM clause. */
struct source {
    struct source *next;
    const char *name;
    const struct table *table;  /* or a view; NULL for a subquery or a function */
    const struct select *query; /* of a view or a subquery, where it was understood */
    struct text_list columns;   /* of a subquery or a function */
    bool is_function;
    bool has_other_columns;    /* whose names are not known */
    const struct expr *item;   /* as FROM has it */
    const struct expr *policy; /* holds for each row that is read; may be NULL */

    const struct expr **each_policy; /* as the table's policies; NULL where one does not apply */

    bool optional;            /* on the side of an outer join that may be all NULL */
    const struct expr *joins; /* then, a condition without which its row takes no part; or NULL */

    int alias; /* while it is being printed, its number; else 0 */
    /* For each column of the listed relation, the one here that it shows. Either may be NULL. */
    const struct column **shown;
};

struct select {
    struct select *next; /* in the analysis */
    struct source *sources;
    struct exprs conditions; /* hold for each combination of rows that takes part */
    struct exprs targets;
    struct exprs groups;              /* of GROUP BY */
    struct text_list names;           /* of the targets; "" where unknown */
    const struct select *branches[2]; /* of a UNION, which has nothing else */
    bool grouped;                     /* GROUP BY or HAVING */
    bool aggregated;                  /* it may give a row when none matches */
    bool mixes_rows; /* one row can alter or displace another: LIMIT, DISTINCT ON, a window */
};

/* A new list; `list` stays as it was. */
struct exprs exprs_with(struct arena *arena, struct exprs list, const struct expr *item);

#define EXPRS(...)                                        \
    ((struct exprs){(const struct expr *[]){__VA_ARGS__}, \
                    COUNT_OF(((const struct expr *[]){__VA_ARGS__}))})

/* Copies `model` and its list of arguments, and adds their traits to its own. */
struct expr *expr_new(struct arena *arena, struct expr model);

const struct expr *expr_with_arg(struct arena *arena, const struct expr *expr, size_t index,
                                 const struct expr *arg);

/* AND or OR of any number of conditions. */
struct expr *expr_junction(struct arena *arena, enum expr_kind kind, struct exprs conditions);

const struct expr *expr_equals(struct arena *arena, const struct expr *a, const struct expr *b);

/* A value of which nothing is known. */
extern const struct expr expr_unknown;

const struct expr *expr_uncast(const struct expr *expr);

bool expr_is(const struct expr *expr, enum expr_kind kind, const char *name);
