/*
 * What Rowcast knows of the database's schema at one moment. A catalog never changes once it is
 * shared: a schema change makes a new one, and whoever points into the old one holds a reference.
 */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/settings.h"

#include <libpq-fe.h>
#include <stdint.h>

/* Bit i stands for the settings' client_roles[i]. */
typedef uint64_t role_set;

struct column {
    const char *name;
    int number;            /* attnum */
    Oid type;              /* with domains resolved to their base type */
    const char *type_sql;  /* that type as a cast names it, with no length limit */
    const char *type_name; /* pg_type.typname as declared: int4, _text, a domain's own name */
    char category;         /* pg_type.typcategory of `type` */
    bool not_null;
    bool generated;
    bool deterministic; /* no collation, or one under which only identical texts are equal */
    bool bytewise;      /* text that sorts as its UTF-8 bytes do */
    role_set readable_by;
};

struct column_list {
    const struct column **items;
    size_t count;
};

struct foreign_key {
    const char *name;
    const struct table *from, *to;
    struct column_list from_columns, to_columns;
    bool unique;   /* one-to-one */
    bool cascades; /* an update or delete in `to` can change rows of `from` */
};

struct policy {
    const char *name;
    char command; /* pg_policy.polcmd */
    bool permissive;
    role_set applies_to;
    const char *using_sql, *check_sql; /* either may be NULL */
};

enum table_kind { TABLE_PLAIN, TABLE_PARTITIONED, TABLE_VIEW, TABLE_MATERIALIZED, TABLE_FOREIGN };

struct table {
    Oid oid;
    const char *schema, *name;
    const char *sql_name; /* qualified and quoted */
    enum table_kind kind;
    bool listed; /* clients may query it */

    const struct column *columns;
    size_t column_count;
    struct column_list key; /* empty without a primary key */

    const struct foreign_key **foreign_keys; /* from it and to it */
    size_t foreign_key_count;

    bool row_security;
    role_set bypassed_by;   /* roles to which its policies do not apply */
    role_set selectable_by; /* roles with SELECT on the whole table, and USAGE on its schema */
    bool sees_every_row;    /* the login role can read it with row_security off */
    const struct policy *policies;
    size_t policy_count;

    const char *view_sql;
    bool security_invoker;

    const struct table *parent; /* of a partition or an inheritance child */
    bool has_app_triggers;      /* triggers or rules other than Rowcast's and foreign keys' */

    /* Oids of the relations that store its rows: itself, its leaf partitions, its children. */
    const Oid *storage;
    size_t storage_count;

    /* Moves whenever a read of it may give another answer with no row written. */
    uint64_t signature;
};

struct catalog {
    _Atomic int refs;
    const struct table *tables; /* all outside the system schemas and Rowcast's own */
    size_t table_count;
    struct arena arena;
};

/* Blocks. Reads one snapshot, and takes no lock that it would wait for. */
MUST_CHECK struct catalog *catalog_load(PGconn *conn, const struct settings *settings,
                                        struct error *err);

/* Blocks, but is cheap. It moves whenever catalog_load() may give something else. */
MUST_CHECK bool catalog_fingerprint(PGconn *conn, const struct catalog *latest,
                                    uint64_t *fingerprint, struct error *err);

struct catalog *catalog_ref(struct catalog *catalog);
void catalog_unref(struct catalog *catalog); /* accepts NULL */

const struct table *catalog_find(const struct catalog *catalog, const char *schema,
                                 const char *name);
const struct table *catalog_find_oid(const struct catalog *catalog, Oid oid);
const struct column *table_find_column(const struct table *table, const char *name);
