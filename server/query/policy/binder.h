/*
 * Turns SQL text into a tree (tree.h), following it into functions, views and policies, and notes
 * everything that it reads. Text that cannot be parsed or followed is scanned for names instead,
 * which finds too much rather than too little.
 */
#pragma once

#include "base/vec.h"
#include "query/column_set.h"
#include "query/policy/tree.h"
#include "query/policy/usage.h"

#include <jansson.h>

enum meeting { NOT_MET, BOUND, SCANNED };

/* Of one table, for one client role. */
struct analysis {
    const struct catalog *catalog;
    int role_index;
    struct arena arena;

    struct select *selects; /* every query that reading the table may run */
    unsigned effects;
    enum meeting *tables, *functions; /* by position in the catalog */
    column_set *columns;              /* that bound text reads, for each table */
    bool *escaped;                    /* tables that were read with their policies not applied */
    struct inputs inputs;             /* unless `effects` has ANY_SETTING or OPAQUE */
    unsigned scanned_effects;
    bool scans_dormant_policies; /* those of tables whose row security is off */
    bool runs_unnamed_code;      /* dynamic SQL, or another language */
    bool missed_a_text;          /* which a lock withheld, or which lay too deep */

    int depth;
    long steps; /* taken so far; past a limit, the rest is given up on */
};

void analysis_init(struct analysis *analysis, const struct catalog *catalog, int role_index);

/* Binds `SELECT * FROM table`, and returns its source. */
struct source *analysis_read(struct analysis *analysis, const struct table *table);

/*
 * What the tables that were read may take from the client's context. It binds more, and so comes
 * after any other use of the analysis.
 */
struct inputs analysis_finish_inputs(struct analysis *analysis);

/* Binds a client's call of `function`, with marks for its arguments (argument.h). */
void analysis_call(struct analysis *analysis, const struct function *function);

/* Binds the policies that guard rooms, for a row that is in no table (query/room_plan.h). */
void analysis_try_rooms(struct analysis *analysis);

/* Each of these returns the effects of all that has been scanned. */

unsigned scan_function(struct analysis *analysis, const struct function *function);

/* Notes reads of all the rows of `table`, and of whatever those may depend on. */
unsigned scan_table(struct analysis *analysis, const struct table *table);

/* NULL stands for text that a lock withheld. */
unsigned scan_text(struct analysis *analysis, const char *text);

/* What follows is for the binder's own files. */

/* Whose rights apply. */
struct actor {
    bool is_client;
    Oid oid;
    const char *name;
    bool bypasses;
};

struct variable {
    const char *name;
    const struct expr *value;
    const struct expr *cast; /* to its type; NULL if that is not known */
};

/* Sources that a name may refer to. */
struct scope {
    const struct scope *outer;
    struct source *first;  /* and those that follow it */
    const char *with_name; /* a WITH query's */
};

/* A call whose body is being bound. */
struct open_call {
    const struct open_call *outer;
    const struct function *function;
    Oid user;
};

/* Where the text being bound stands. Copied and changed on the way in. */
struct binder {
    struct analysis *analysis;
    struct arena *arena;
    const struct scope *scope;

    struct actor user;   /* current_user */
    struct actor reader; /* for tables: a view reads as its owner */
    const struct text_list *search_path;
    bool deparsed; /* PostgreSQL wrote the text, so only built-in names are unqualified */

    const struct function *function; /* whose body this is, or NULL */
    struct variable *variables;      /* its arguments come first */
    size_t variable_count;
    const struct open_call *calls;

    const struct usage *usage; /* of the node being bound, and not on its operands */
    const char *text;
    bool *failed;
};

struct qualified_name {
    const char *schema; /* NULL if it has none */
    const char *name;
};

/* binder.c */

/* False once the analysis has gone too deep or too far: cycles end here. */
bool take_steps(struct analysis *analysis, long steps);

/* Takes the steps for reading `text`. False if it is too long, or there are none left. */
bool take_steps_for_text(struct analysis *analysis, const char *text);

/* The last of the queries in `sql`, as an EXPR_SELECT; NULL if any is not understood. */
const struct expr *bind_text(struct binder binder, const char *sql);

/* The same, where only `usage` is taken from the last query's value. */
const struct expr *bind_text_for(struct binder binder, const char *sql, const struct usage *usage);

/* Notes that the text is not understood. */
const struct expr *bind_fail(struct binder *binder);

/* expr_new(), noting the node's own effects in the analysis. */
struct expr *bind_node(struct binder *binder, struct expr model);

/* What is bound between these two has the effects that the second returns. */
unsigned effects_begin(struct analysis *analysis);
unsigned effects_end(struct analysis *analysis, unsigned earlier);

/* Whether `name` may mean an object in `schema`. */
bool binder_sees(const struct binder *binder, struct qualified_name name, const char *schema);

/* Whether unqualified names mean here what they would in a reading session. */
bool binder_has_session_names(const struct binder *binder);

/* Raises `*meeting` to `how`. Returns false if it was there already. */
bool meet(enum meeting *meeting, enum meeting how);

/* For libpg_query's JSON. A missing text is "". */
const char *node_text(const json_t *node, const char *field);
const char *node_string(const json_t *string_node);
struct qualified_name node_name(const json_t *list);

/* bind_expr.c; `node` may be any JSON. */
const struct expr *bind_expr(struct binder *binder, const json_t *node);
const struct expr *bind_expr_for(struct binder *binder, const json_t *node,
                                 const struct usage *usage);
struct exprs bind_exprs(struct binder *binder, const json_t *list);
const struct expr *bind_exists(struct binder *binder, const struct expr *query);

/* bind_name.c */
const struct expr *bind_column(struct binder *binder, const json_t *node);
const struct expr *bind_parameter(struct binder *binder, const json_t *node);
const struct expr *bind_cast(struct binder *binder, const json_t *node);
/* `row.name` is also a way to call name(row). Returns the effects of what it may call. */
unsigned bind_field_as_call(struct binder *binder, const char *name);
/* NULL unless the source is known to have it. */
const struct expr *source_column(struct binder *binder, struct source *source, const char *name);
const struct expr *cast_to_declared(struct binder *binder, const struct expr *value,
                                    const struct argument *declared);

/* bind_call.c */
const struct expr *bind_call(struct binder *binder, const json_t *node);
void bind_client_call(struct binder *binder, const struct function *function);
/* Follows the user's operators, casts or aggregates that `name` may mean. Returns their effects. */
unsigned bind_indirect_calls(struct binder *binder, struct qualified_name name);

/* bind_select.c */
/* How EXISTS uses its subquery: it takes nothing from the columns that it lists. */
extern const struct usage usage_any_row;
const struct expr *bind_select(struct binder *binder, const json_t *node);

/*
 * For a condition of which only its being true matters, as in WHERE. There, `a IN (SELECT b ...)`
 * depends only on the rows where a = b, so that becomes one of the subquery's conditions.
 */
void bind_as_filter(struct binder *binder, const struct expr *condition);

/* bind_table.c */
void bind_table(struct binder *binder, struct source *source, const struct table *table);
void bind_relation(struct binder *binder, struct source *source, const json_t *node);

/* plpgsql.c: false if the body is not understood. `*result` stays NULL if it cannot be told. */
bool bind_plpgsql(struct binder *binder, const struct expr **result);
