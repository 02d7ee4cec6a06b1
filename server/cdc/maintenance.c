#include "cdc/maintenance.h"

#include "base/asset.h"
#include "base/clock.h"
#include "cdc/provision/provision.h"
#include "cdc/side_table.h"
#include "db/replication.h"
#include "schema/poller.h"

/* Dynamic SQL can name any number of tables. Those past the limit are left to rechecks. */
enum { MAX_HIDDEN_READS = 1000 };

/* What the loop has gathered for the next poll. */
struct requests {
    unsigned tasks, void_tasks;
    struct nonce nonce;
    VEC(struct hidden_read) hidden_reads;
    bool wal_streamed, wal_refused;
    struct error wal_refusal;
};

struct maintenance {
    struct schema_poller *poller;
    maintenance_report_fn *on_report;
    void *context;
    struct requests requests;

    /* The poller's thread's, between on_begin() and on_end(). */
    struct maintenance_report report;
    struct nonce nonce;
    struct provisioner provisioner;
    struct coverage *coverage;
    VEC(struct hidden_read) hidden_reads;
    bool has_new_reads;
    char *prunable; /* a snapshot, whose rows in the side table every instance has had */
    int64_t pruned_us;
};

static bool is_unbroken(const struct covered *covered, const struct coverage *previous)
{
    for (struct covered *before = coverage_first(previous, covered->relation->oid); before;
         before = coverage_next(previous, before))
        if (before->table->oid == covered->table->oid)
            return before->cover == covered->cover && before->stamp == covered->stamp;
    return false;
}

/* With `previous`, only for entries whose capture was broken since. */
static bool invalidate_writers(struct maintenance_report *report, const struct coverage *coverage,
                               const struct coverage *previous, PGconn *conn, struct error *err)
{
    PGresult *rows =
        db_query_pinned(conn, asset_text("server/cdc/sql/writers.sql"), NO_PARAMS, err);
    if (!rows)
        return false;

    for (int row = 0; row < PQntuples(rows); row++) {
        const struct table *relation = catalog_find_oid(coverage->catalog, db_oid(rows, row, 0));
        uint64_t transaction =
            xid_widen((uint32_t)db_number(rows, row, 1), (uint64_t)db_number(rows, row, 2));
        if (!relation)
            continue;
        for (struct covered *covered =
                 coverage_first(coverage, table_partition_root(relation)->oid);
             covered; covered = coverage_next(coverage, covered))
            if (!previous || !is_unbroken(covered, previous))
                VEC_PUSH(&report->invalidations,
                         (struct invalidation){covered->table->oid, transaction});
    }
    PQclear(rows);
    return true;
}

static bool invalidate_broken(struct maintenance_report *report, const struct coverage *coverage,
                              const struct coverage *previous, PGconn *conn, struct error *err)
{
    size_t before = report->invalidations.count;
    VEC_EACH (covered, &coverage->entries)
        if (!is_unbroken(covered, previous))
            VEC_PUSH(&report->invalidations, (struct invalidation){.table = covered->table->oid});
    return report->invalidations.count == before ||
           invalidate_writers(report, coverage, previous, conn, err);
}

static bool wants_catalog(void *context, PGconn *conn)
{
    struct maintenance *self = context;
    if (wal_fallback_try_end(&self->provisioner.wal_fallback, conn)) {
        self->provisioner.wal_checked = false;
        return true;
    }
    return (self->report.tasks & TASK_PROVISION) || self->provisioner.unfinished ||
           self->has_new_reads;
}

static bool prepare(void *context, PGconn *conn, struct new_catalog *loaded, struct error *err)
{
    struct maintenance *self = context;
    struct maintenance_report *report = &self->report;
    reach_prepare(loaded->catalog);
    VEC_EACH (read, &self->hidden_reads)
        reach_add_hidden_read(loaded->catalog, *read);

    struct coverage *previous = self->coverage;
    struct coverage *coverage = provision(&self->provisioner, conn, loaded->catalog, previous, err);
    if (!coverage || (previous && !invalidate_broken(report, coverage, previous, conn, err))) {
        coverage_unref(coverage);
        return false;
    }

    bool has_installed = !previous || report->invalidations.count;
    if (has_installed || loaded->differs || self->has_new_reads ||
        coverage->mode != previous->mode) {
        coverage_unref(report->coverage);
        report->coverage = coverage_ref(coverage);
    }
    coverage_unref(previous);
    self->coverage = coverage;
    self->has_new_reads = false;

    /* Installing changes the catalog too. Seeing that now spares new views a second read. */
    loaded->is_outdated = has_installed && !self->provisioner.unfinished;
    return true;
}

/* At a stricter isolation level, the delete could make a writer's transaction fail. */
static bool prune_side_table(struct maintenance *self, PGconn *conn, struct error *err)
{
    if (self->coverage->mode == CAPTURE_API ||
        (self->prunable && clock_us() - self->pruned_us < SIDE_TABLE_KEPT_MS * 1000L))
        return true;

    bool begun = db_run(conn, DB_BEGIN_PINNED_SQL "SET LOCAL synchronous_commit = off", err);
    const char *sql = asset_text("server/cdc/sql/prune.sql");
    PGresult *now = begun ? db_query(conn, sql, PARAMS(self->prunable), err) : NULL;
    now = db_transaction_end_with(conn, now, err);
    if (!now)
        return false;

    free(self->prunable);
    self->prunable = mem_strdup(PQgetvalue(now, 0, 0));
    self->pruned_us = clock_us();
    return db_ok(now);
}

static bool finish(void *context, PGconn *conn, struct error *err)
{
    struct maintenance *self = context;
    unsigned tasks = self->report.tasks;
    return (!(tasks & TASK_PROBE) || probe_send(conn, &self->nonce, err)) &&
           (!(tasks & TASK_FIND_WRITERS) ||
            invalidate_writers(&self->report, self->coverage, NULL, conn, err)) &&
           prune_side_table(self, conn, err);
}

static void on_begin(void *context)
{
    struct maintenance *self = context;
    struct requests *requests = &self->requests;
    self->report.tasks = requests->tasks;
    self->nonce = requests->nonce;
    requests->tasks = requests->void_tasks = 0;

    while (self->hidden_reads.count < requests->hidden_reads.count) {
        struct hidden_read read = requests->hidden_reads.items[self->hidden_reads.count];
        VEC_PUSH(&self->hidden_reads, read);
        self->has_new_reads = true;
    }

    struct wal_fallback *fallback = &self->provisioner.wal_fallback;
    if (requests->wal_streamed && !fallback->is_active)
        wal_fallback_forget(fallback);
    if (requests->wal_refused)
        wal_fallback_begin(fallback, &requests->wal_refusal);
    requests->wal_streamed = requests->wal_refused = false;

    /* After an outage it may be another cluster, with other settings and earlier transactions. */
    if (self->report.tasks & TASK_PROVISION) {
        self->provisioner.wal_checked = false;
        free(self->prunable);
        self->prunable = NULL;
    }
}

static void clear_report(struct maintenance_report *report)
{
    coverage_unref(report->coverage);
    VEC_FINI(&report->invalidations);
    *report = (struct maintenance_report){0};
}

static void on_end(void *context, const struct error *err)
{
    struct maintenance *self = context;
    self->report.tasks &= ~self->requests.void_tasks;
    if (err) {
        self->requests.tasks |= self->report.tasks;
        self->report.tasks = 0;
    }

    self->on_report(self->context, &self->report, err);
    clear_report(&self->report);
}

struct maintenance *maintenance_new(struct ev_loop *loop, const struct settings *settings,
                                    int instance_id, maintenance_report_fn *on_report,
                                    void *context)
{
    static const struct schema_poller_hooks hooks = {on_begin, wants_catalog, prepare, finish,
                                                     on_end};
    struct maintenance *self = mem_alloc(sizeof *self);
    self->on_report = on_report;
    self->context = context;
    self->poller = schema_poller_new(loop, settings, &hooks, self);
    self->provisioner = (struct provisioner){.settings = settings,
                                             .instance_id = instance_id,
                                             .stopping = schema_poller_stopping(self->poller)};
    return self;
}

void maintenance_free(struct maintenance *maintenance)
{
    schema_poller_free(maintenance->poller);
    clear_report(&maintenance->report);
    coverage_unref(maintenance->coverage);
    free(maintenance->prunable);
    VEC_FINI(&maintenance->hidden_reads);
    VEC_FINI(&maintenance->requests.hidden_reads);
    free(maintenance);
}

void maintenance_ask(struct maintenance *maintenance, unsigned tasks)
{
    maintenance->requests.tasks |= tasks;
    schema_poller_poll_now(maintenance->poller);
}

void maintenance_ask_probe(struct maintenance *maintenance, const struct nonce *nonce)
{
    maintenance->requests.nonce = *nonce;
    maintenance_ask(maintenance, TASK_PROVISION | TASK_PROBE);
}

void maintenance_learn(struct maintenance *maintenance, struct hidden_read read)
{
    struct requests *requests = &maintenance->requests;
    if (requests->hidden_reads.count == MAX_HIDDEN_READS)
        return;
    VEC_EACH (known, &requests->hidden_reads)
        if (known->reader == read.reader && known->table == read.table)
            return;

    VEC_PUSH(&requests->hidden_reads, read);
    maintenance_ask(maintenance, 0);
}

void maintenance_reset(struct maintenance *maintenance)
{
    struct requests *requests = &maintenance->requests;
    requests->void_tasks = TASK_PROBE | TASK_FIND_WRITERS;
    requests->tasks &= ~requests->void_tasks;
    schema_poller_reconnect(maintenance->poller);
}

void maintenance_note_wal(struct maintenance *maintenance, const struct error *refusal)
{
    struct requests *requests = &maintenance->requests;
    requests->wal_streamed = !refusal;
    requests->wal_refused = refusal != NULL;
    if (refusal)
        requests->wal_refusal = *refusal;
}
