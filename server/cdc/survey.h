/*
 * One look at the database: has the schema moved, and is capture still as it should be? Without a
 * superuser nothing announces either, so the surveyor takes such a look every second. Blocks.
 */
#pragma once

#include "cdc/probe.h"
#include "cdc/provision/provision.h"

/* What a survey does beyond looking. */
enum errand {
    ERRAND_ANSWER = 1 << 0,  /* nothing, but someone waits for it to end */
    ERRAND_RENEW = 1 << 1,   /* provision although the schema has not moved */
    ERRAND_PROBE = 1 << 2,   /* send `nonce` to the listener */
    ERRAND_WRITERS = 1 << 3, /* doubt every transaction that is writing a captured table */
};

/* Changes to `table` may have gone unheard: `transaction`'s, or with 0 any up to now. */
struct doubt {
    Oid table;
    uint64_t transaction;
};

struct survey {
    unsigned errands;
    struct nonce nonce;

    struct coverage *coverage; /* a reference if it is news, even if the survey failed later */
    VEC(struct doubt) doubts;
    bool failed;
    struct error error;
};

/* What one survey leaves for the next. */
struct survey_memory {
    struct provisioner provisioner;
    struct coverage *coverage;
    uint64_t fingerprint;
    VEC(struct hidden_read) hidden_reads;
    char *prunable; /* a snapshot */
    int64_t pruned_us;
    _Atomic bool provisioning; /* the slow part is under way */
};

MUST_CHECK bool survey_run(struct survey *survey, struct survey_memory *memory, PGconn *conn);
void survey_fini(struct survey *survey);
void survey_memory_fini(struct survey_memory *memory);
