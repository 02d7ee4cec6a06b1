/*
 * Decodes the messages of PostgreSQL's pgoutput plugin, protocol version 1, with values as text.
 *
 * Nothing is copied or allocated: what a message holds points into the bytes it was decoded from.
 * Decoding checks the whole message, its lists included, so walking a list afterwards cannot fail.
 */
#pragma once

#include "base/error.h"

#include <stdint.h>

enum pgoutput_kind {
    PGOUTPUT_BEGIN = 'B',
    PGOUTPUT_COMMIT = 'C',
    PGOUTPUT_ORIGIN = 'O',
    PGOUTPUT_RELATION = 'R',
    PGOUTPUT_TYPE = 'Y',
    PGOUTPUT_INSERT = 'I',
    PGOUTPUT_UPDATE = 'U',
    PGOUTPUT_DELETE = 'D',
    PGOUTPUT_TRUNCATE = 'T',
    PGOUTPUT_LOGICAL = 'M',
};

/* Values, columns or table oids. The _next functions consume it: walk a copy to walk it twice. */
struct pgoutput_list {
    const char *next;
    uint32_t count;
};

enum pgoutput_value_kind {
    PGOUTPUT_NULL = 'n',
    PGOUTPUT_UNCHANGED = 'u', /* TOASTed, and left out because the update did not touch it */
    PGOUTPUT_TEXT = 't',
};

struct pgoutput_value {
    enum pgoutput_value_kind kind;
    uint32_t len;
    const char *text; /* not NUL-terminated */
};

struct pgoutput_column {
    const char *name;
    uint32_t type;
    int32_t type_modifier;
    bool in_identity;
};

/* What an update or delete carries of the old row. */
enum pgoutput_old {
    PGOUTPUT_OLD_NONE = 0,
    PGOUTPUT_OLD_IDENTITY = 'K', /* the other columns are sent as NULL */
    PGOUTPUT_OLD_ROW = 'O',
};

struct pgoutput_message {
    enum pgoutput_kind kind;
    union {
        struct pgoutput_begin {
            uint64_t commit_lsn;
            int64_t commit_time_us; /* since 1970 */
            uint32_t xid;
        } begin;
        struct pgoutput_commit {
            uint64_t commit_lsn;
            uint64_t end_lsn; /* what to confirm once the transaction is handled */
            int64_t commit_time_us;
        } commit;
        struct pgoutput_origin {
            uint64_t commit_lsn;
            const char *name;
        } origin;
        struct pgoutput_relation {
            uint32_t oid;
            const char *schema, *name;
            char replica_identity; /* as in pg_class.relreplident */
            struct pgoutput_list columns;
        } relation;
        struct pgoutput_type {
            uint32_t oid;
            const char *schema, *name; /* a domain's base type; schema "" is pg_catalog */
        } type;
        struct pgoutput_change {
            uint32_t relation;
            enum pgoutput_old old;
            struct pgoutput_list old_values; /* empty with PGOUTPUT_OLD_NONE */
            struct pgoutput_list new_values; /* empty in a delete */
        } change;
        struct pgoutput_truncate {
            struct pgoutput_list relations;
        } truncate;
        struct pgoutput_logical {
            uint64_t lsn;
            const char *prefix;
            const char *content; /* not NUL-terminated */
            uint32_t len;
        } logical;
    };
};

/* `data` is the payload of one XLogData message, and must outlive `message`. */
MUST_CHECK bool pgoutput_decode(struct pgoutput_message *message, const char *data, size_t len,
                                struct error *err);

/* Each returns false at the end of its list. */
bool pgoutput_next_value(struct pgoutput_list *values, struct pgoutput_value *value);
bool pgoutput_next_column(struct pgoutput_list *columns, struct pgoutput_column *column);
bool pgoutput_next_relation(struct pgoutput_list *relations, uint32_t *oid);
