#include "cdc/survey.h"

#include "base/asset.h"
#include "base/clock.h"
#include "cdc/spill.h"
#include "db/replication.h"
#include "query/reach.h"

void survey_fini(struct survey *survey)
{
    coverage_unref(survey->coverage);
    survey->coverage = NULL;
    VEC_FINI(&survey->doubts);
}

void survey_memory_fini(struct survey_memory *memory)
{
    coverage_unref(memory->coverage);
    free(memory->prunable);
    VEC_FINI(&memory->hidden_reads);
}

static bool is_unbroken(const struct source *source, const struct coverage *previous)
{
    for (struct source *before = coverage_first(previous, source->relation->oid); before;
         before = coverage_next(previous, before))
        if (before->table->oid == source->table->oid)
            return before->cover == source->cover && before->stamp == source->stamp;
    return false;
}

/* With `previous`, only for sources whose capture was broken since. */
static bool doubt_writers(struct survey *survey, const struct coverage *coverage,
                          const struct coverage *previous, PGconn *conn)
{
    PGresult *rows =
        db_query_pinned(conn, asset_text("server/cdc/sql/writers.sql"), NO_PARAMS, &survey->error);
    if (!rows)
        return false;
    for (int row = 0; row < PQntuples(rows); row++) {
        const struct table *relation = catalog_find_oid(coverage->catalog, db_oid(rows, row, 0));
        uint64_t transaction =
            xid_widen((uint32_t)db_number(rows, row, 1), (uint64_t)db_number(rows, row, 2));
        if (!relation)
            continue;
        for (struct source *source = coverage_first(coverage, table_partition_root(relation)->oid);
             source; source = coverage_next(coverage, source))
            if (!previous || !is_unbroken(source, previous))
                VEC_PUSH(&survey->doubts, (struct doubt){source->table->oid, transaction});
    }
    PQclear(rows);
    return true;
}

static bool doubt_broken_sources(struct survey *survey, const struct coverage *coverage,
                                 const struct coverage *previous, PGconn *conn)
{
    size_t before = survey->doubts.count;
    VEC_EACH (source, &coverage->sources)
        if (!is_unbroken(source, previous))
            VEC_PUSH(&survey->doubts, (struct doubt){.table = source->table->oid});
    return survey->doubts.count == before || doubt_writers(survey, coverage, previous, conn);
}

static struct coverage *load_and_provision(struct survey_memory *memory, PGconn *conn,
                                           struct error *err)
{
    const struct settings *settings = memory->provisioner.settings;
    const struct coverage *previous = memory->coverage;
    struct catalog *catalog =
        catalog_refresh(conn, settings, previous ? previous->catalog : NULL, err);
    if (!catalog)
        return NULL;
    reach_prepare(catalog);
    VEC_EACH (read, &memory->hidden_reads)
        reach_add_hidden_read(catalog, *read);
    struct coverage *coverage = provision(&memory->provisioner, conn, catalog, previous, err);
    catalog_unref(catalog);
    return coverage;
}

static bool renew_coverage(struct survey *survey, struct survey_memory *memory, PGconn *conn,
                           uint64_t fingerprint)
{
    memory->provisioning = true;
    struct coverage *coverage = load_and_provision(memory, conn, &survey->error);
    struct coverage *previous = memory->coverage;
    if (!coverage || (previous && !doubt_broken_sources(survey, coverage, previous, conn))) {
        coverage_unref(coverage);
        return false;
    }
    if (!previous || fingerprint != memory->fingerprint ||
        coverage->catalog->fingerprint != memory->fingerprint || survey->doubts.count ||
        coverage->mode != previous->mode) {
        coverage_unref(survey->coverage);
        survey->coverage = coverage_ref(coverage);
    }
    coverage_unref(previous);
    memory->coverage = coverage;
    memory->fingerprint = coverage->catalog->fingerprint;
    return true;
}

/* After an outage it may be another one, with other settings and earlier transaction ids. */
static void forget_cluster(struct survey_memory *memory)
{
    memory->provisioner.wal_checked = false;
    free(memory->prunable);
    memory->prunable = NULL;
}

static bool retries_wal(struct provisioner *provisioner, PGconn *conn)
{
    if (!wal_fallback_try_end(&provisioner->wal_fallback, conn))
        return false;
    provisioner->wal_checked = false;
    return true;
}

static bool follow_schema(struct survey *survey, struct survey_memory *memory, PGconn *conn,
                          bool renews)
{
    const struct coverage *coverage = memory->coverage;
    uint64_t fingerprint;
    if (!catalog_fingerprint(conn, coverage ? coverage->catalog : NULL, &fingerprint,
                             &survey->error))
        return false;
    if (renews)
        forget_cluster(memory);
    else if (coverage && fingerprint == memory->fingerprint && !memory->provisioner.unfinished &&
             !retries_wal(&memory->provisioner, conn))
        return true;
    return renew_coverage(survey, memory, conn, fingerprint);
}

/* Provisioning changes the catalog too. Seeing that now spares new views a second read. */
static bool follow_and_provision(struct survey *survey, struct survey_memory *memory, PGconn *conn)
{
    bool is_first = !memory->coverage;
    if (!follow_schema(survey, memory, conn, survey->errands & ERRAND_RENEW))
        return false;
    bool has_provisioned = (is_first || survey->doubts.count) && !memory->provisioner.unfinished;
    return !has_provisioned || follow_schema(survey, memory, conn, false);
}

/* At a stricter isolation level, the delete could make a writer's transaction fail. */
static bool prune_spill(struct survey_memory *memory, PGconn *conn, struct error *err)
{
    if (memory->coverage->mode == CAPTURE_API ||
        (memory->prunable && clock_us() - memory->pruned_us < SPILL_KEPT_MS * 1000L))
        return true;
    memory->provisioning = true;
    if (!db_run(conn, DB_BEGIN_PINNED_SQL "SET LOCAL synchronous_commit = off", err))
        return false;
    PGresult *now =
        db_query(conn, asset_text("server/cdc/sql/prune.sql"), PARAMS(memory->prunable), err);
    PQclear(PQexec(conn, "COMMIT"));
    if (!now)
        return false;
    free(memory->prunable);
    memory->prunable = mem_strdup(PQgetvalue(now, 0, 0));
    memory->pruned_us = clock_us();
    PQclear(now);
    return true;
}

bool survey_run(struct survey *survey, struct survey_memory *memory, PGconn *conn)
{
    bool done =
        follow_and_provision(survey, memory, conn) &&
        (!(survey->errands & ERRAND_PROBE) || probe_send(conn, &survey->nonce, &survey->error)) &&
        (!(survey->errands & ERRAND_WRITERS) ||
         doubt_writers(survey, memory->coverage, NULL, conn)) &&
        prune_spill(memory, conn, &survey->error);
    memory->provisioning = false;
    return done;
}
