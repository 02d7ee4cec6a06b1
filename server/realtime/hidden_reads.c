#include "realtime/hidden_reads.h"

#include "db/values.h"

/* pg_locks briefly holds up every backend's lock manager. Chance gives each identity its turn. */
enum { LOOKS_PER_JOB = 4 };

bool hidden_reads_are_sought(const struct view *view, size_t reload_count)
{
    return view->program->reach->opaque && random_u64() % reload_count < LOOKS_PER_JOB;
}

static bool is_watched(const struct program *program, const struct table *table)
{
    for (size_t i = 0; i < program->reach->watch_count; i++)
        if (program->reach->watches[i].table == table_partition_root(table))
            return true;
    for (size_t i = 0; i < program->storage.count; i++)
        if (program->storage.oids[i] == table->oid)
            return true;
    return false;
}

static void on_locks(struct read *read, const struct error *err)
{
    const struct view *view = read->context;
    const struct plan *plan = view->program->plan;
    for (int row = 0; !err && !view->hub->stopped && row < PQntuples(read->rows); row++) {
        const struct table *table = catalog_find_oid(plan->catalog, db_oid(read->rows, row, 0));
        if (table && (table->kind == TABLE_PLAIN || table->kind == TABLE_PARTITIONED) &&
            !is_watched(view->program, table))
            capture_learn(view->hub->capture,
                          (struct hidden_read){plan->table->oid, table_partition_root(table)->oid});
    }
}

void hidden_reads_seek(struct view *view, const struct read *reload, struct reader *reader)
{
    struct read read = *reload;
    read.statement = (struct db_statement){
        .sql = "select relation::text from pg_catalog.pg_locks"
               " where pid = pg_catalog.pg_backend_pid() and relation is not null"};
    read.sequel = true;
    read.expected_us = 0;
    read.on_done = on_locks;
    read.context = view;
    reader_add(reader, &read);
}
