/*
 * Whether the policies, views, functions and partitions under a statement are still those that the
 * catalog saw. PostgreSQL plans by the latest ones, whatever the snapshot; and a newer one may call
 * a function that is wrongly marked IMMUTABLE, which would keep one identity's claims in a plan.
 */
#pragma once

#include "base/buf.h"
#include "base/vec.h"
#include "db/conn.h"
#include "db/values.h"
#include "schema/rights.h"

/* Of a function, or of a relation's policies, rules and list of children together. */
struct version {
    Oid oid;
    bool is_function;
    uint64_t xmin_sum;
};

struct versions {
    const struct version *items;
    size_t count;
    const struct rights *rights; /* of the same catalog; NULL only if there are no items */
};

/* A zeroed one is empty. */
struct version_check {
    VEC(struct version) versions;
    const struct rights *rights;
    struct buf relations, functions;
    struct number_text sum;
    const char *params[4];
};

void version_check_add(struct version_check *check, struct versions versions);

/* The columns of the statement's one row, both flags. */
enum {
    VERSIONS_MATCH, /* in the statement's snapshot */
    /* No migration has touched them since that snapshot. Only with enable_seqscan off. */
    VERSIONS_ARE_LATEST,
};

/* To be prepared. It points into `check`. */
struct db_statement version_check_statement(struct version_check *check);

/* Leaves it empty. */
void version_check_fini(struct version_check *check);
