#include "realtime/reader.h"

#include "base/asset.h"
#include "base/buf.h"
#include "base/wire.h"
#include "db/values.h"
#include "realtime/lock_watch.h"

/* Reads go in batches, so that PostgreSQL works on one while we apply the one before. */
enum { BATCH_READS = 128, BATCH_EXPECTED_US = 20000 };
enum { MAX_TIMEOUTS = 3, CHECK_TIMEOUT_MS = 1000 };

/* The transaction's settings that differ between reads. */
struct mode {
    long timeout_ms; /* 0 when they are unknown */
    bool one_plan, waits_for_locks;
};

struct reader {
    struct db_conn *conn;
    bool has_savepoint;
    struct mode mode;
    const char *lock_sql; /* the latest of this batch whose locks are still held, or NULL */

    VEC(struct read) reads;
    size_t batch_start, batch_end;
    int64_t batch_ended_us;
    int timeouts;
    struct error batch_failure;
    bool batch_failed;
    struct lookout *lookout;
    struct lock_watch lock_watch;

    struct version_check check; /* of the batch */
    enum { RULES_HOLD, RULES_IN_DOUBT, RULES_MOVED } verdict;
    struct question second_look;
    bool rules_moved; /* so that no read may use another's plans */

    db_done_fn *on_done;
    void *context;
};

static void on_settings(void *context, PGresult *result)
{
    struct reader *reader = context;
    reader->lock_watch.backend_pid = db_number(result, 0, 0);
    PQclear(result);
}

static void send_settings(struct reader *reader, struct mode mode)
{
    if (reader->mode.timeout_ms == mode.timeout_ms && reader->mode.one_plan == mode.one_plan &&
        reader->mode.waits_for_locks == mode.waits_for_locks)
        return;
    reader->mode = mode;
    struct number_text timeout = number_text(mode.timeout_ms);
    /* A plan made while the table was tiny must still probe its index when it has grown. */
    const char *const params[] = {timeout.text, mode.one_plan ? "force_generic_plan" : "auto",
                                  mode.one_plan ? "off" : "on", mode.waits_for_locks ? "0" : "1"};
    struct db_statement statement = {.sql = asset_text("server/realtime/reader_settings.sql"),
                                     .params = params,
                                     .param_count = COUNT_OF(params),
                                     .prepare = true};
    db_send(reader->conn, &statement, reader->lock_watch.backend_pid ? NULL : on_settings, reader);
}

struct reader *reader_begin(struct db_conn *conn, const char *snapshot, long timeout_ms)
{
    static const char begin[] = "begin isolation level repeatable read, read only";
    if (snapshot) {
        /* The import must come before anything that db_begin() may add. */
        struct buf import = {0};
        buf_printf(&import, "set transaction snapshot '%s'", snapshot);
        db_send_sql(conn, begin);
        db_begin(conn, import.data);
        buf_fini(&import);
    } else {
        db_begin(conn, begin);
    }
    struct reader *reader = mem_alloc(sizeof *reader);
    reader->conn = conn;
    send_settings(reader, (struct mode){timeout_ms, .one_plan = true});
    return reader;
}

void reader_free(struct reader *reader)
{
    if (!reader)
        return;
    VEC_FINI(&reader->reads);
    version_check_fini(&reader->check);
    free(reader);
}

void reader_add(struct reader *reader, const struct read *read)
{
    VEC_PUSH(&reader->reads, *read);
}

bool reader_has_reads(const struct reader *reader)
{
    return reader->reads.count > 0;
}

static void fail(struct read *read, const struct error *err)
{
    if (read->failure)
        return;
    read->failure = mem_alloc(sizeof *err);
    *read->failure = *err;
    PQclear(read->rows);
    read->rows = NULL;
}

static bool is_unanswered(const struct read *read)
{
    return !read->rows && !read->failure;
}

static int64_t clock_in(const PGresult *result)
{
    return (int64_t)wire_u64(PQgetvalue(result, 0, 0));
}

static void on_started(void *context, PGresult *result)
{
    struct read *read = context;
    read->started_us = clock_in(result);
    PQclear(result);
}

static void on_rows(void *context, PGresult *result)
{
    struct read *read = context;
    read->rows = result;
}

static bool storage_has(struct storage storage, Oid oid)
{
    for (size_t i = 0; i < storage.count; i++)
        if (storage.oids[i] == oid)
            return true;
    return false;
}

static void on_checked(void *context, PGresult *result)
{
    struct reader *reader = context;
    reader->batch_ended_us = clock_in(result);
    char *rewritten = PQgetvalue(result, 0, 1);
    while (*rewritten) {
        Oid oid = (Oid)strtoul(rewritten, &rewritten, 10);
        struct error err;
        error_fill(&err, ERR_TABLE_LOCKED, NULL, "the table was rewritten during the read");
        for (size_t i = reader->batch_start; i < reader->batch_end; i++)
            if (storage_has(reader->reads.items[i].storage, oid))
                fail(&reader->reads.items[i], &err);
    }
    PQclear(result);
}

static void send_check(struct reader *reader)
{
    VEC(Oid) seen = {0};
    struct buf list = {0};
    for (size_t i = reader->batch_start; i < reader->batch_end; i++) {
        struct storage storage = reader->reads.items[i].storage;
        if (i > reader->batch_start && storage.oids == reader->reads.items[i - 1].storage.oids)
            continue;
        size_t seen_before = seen.count;
        for (const Oid *oid = storage.oids; oid < storage.oids + storage.count; oid++) {
            if (storage_has((struct storage){seen.items, seen_before}, *oid))
                continue;
            VEC_PUSH(&seen, *oid);
            buf_add_char(&list, list.len ? ',' : '{');
            buf_add_uint(&list, *oid);
        }
    }
    buf_add_str(&list, list.len ? "}" : "{}");
    const char *const params[] = {list.data};
    struct db_statement statement = {.sql = asset_text("server/realtime/rewritten.sql"),
                                     .params = params,
                                     .param_count = 1,
                                     .binary = true,
                                     .prepare = true};
    long timeout_ms = reader->mode.timeout_ms ? reader->mode.timeout_ms : CHECK_TIMEOUT_MS;
    send_settings(reader, (struct mode){timeout_ms, .one_plan = true});
    db_send(reader->conn, &statement, on_checked, reader);
    buf_fini(&list);
    VEC_FINI(&seen);
}

static void on_versions(void *context, PGresult *result)
{
    struct reader *reader = context;
    if (!db_flag(result, 0, VERSIONS_MATCH))
        reader->verdict = RULES_MOVED;
    else if (!db_flag(result, 0, VERSIONS_ARE_LATEST))
        reader->verdict = RULES_IN_DOUBT;
    PQclear(result);
}

/* If the versions have moved, the batch is redone with fresh plans for each identity. */
static void send_version_check(struct reader *reader)
{
    reader->verdict = RULES_HOLD;
    version_check_fini(&reader->check);
    for (size_t i = reader->batch_start; i < reader->batch_end && !reader->rules_moved; i++) {
        struct versions versions = reader->reads.items[i].versions;
        if (i == reader->batch_start || versions.items != reader->reads.items[i - 1].versions.items)
            version_check_add(&reader->check, versions);
    }
    if (!reader->check.versions.count)
        return;
    struct db_statement check = version_check_statement(&reader->check);
    check.plan_owner = -1; /* a request's plan may scan the table instead of the index */
    db_send(reader->conn, &check, on_versions, reader);
}

static void forget_answers(struct reader *reader)
{
    reader->rules_moved = true;
    for (size_t i = reader->batch_start; i < reader->batch_end; i++) {
        PQclear(reader->reads.items[i].rows);
        reader->reads.items[i].rows = NULL;
    }
}

/* Undoes what the reads so far have set, and frees their locks. */
static void send_rollback(struct reader *reader)
{
    db_send_sql(reader->conn, "rollback to savepoint reads");
    reader->mode.timeout_ms = 0;
    reader->lock_sql = NULL;
}

static void send_locks(struct reader *reader, const struct read *read)
{
    if (!read->lock_sql || (reader->lock_sql && strcmp(read->lock_sql, reader->lock_sql) == 0))
        return;
    reader->lock_sql = read->lock_sql;
    send_settings(reader, (struct mode){read->timeout_ms, .one_plan = read->one_plan});
    identity_assume(reader->conn, NULL, false);
    db_send_sql(reader->conn, read->lock_sql);
}

static void send_read(struct reader *reader, struct read *read, bool opens)
{
    if (opens)
        send_locks(reader, read);
    send_settings(reader, (struct mode){read->timeout_ms, read->one_plan, read->waits_for_locks});
    if (opens)
        identity_assume_timed(reader->conn, read->identity,
                              read->fresh_plans || read->is_provisional, on_started, read);
    read->statement.prepare = read->statement.binary = true;
    read->statement.plan_owner = read->identity ? read->identity->role_index + 1 : 0;
    db_send(reader->conn, &read->statement, on_rows, read);
}

static void on_batch_done(void *context, const struct error *err);

static void send_batch(struct reader *reader)
{
    bool sent_previous = false;
    bool in_isolation = false;
    bool waits_for_locks = false;
    reader->lock_sql = NULL;
    for (size_t i = reader->batch_start; i < reader->batch_end; i++) {
        struct read *read = &reader->reads.items[i];
        bool opens = !read->sequel || !sent_previous;
        sent_previous = is_unanswered(read);
        if (!sent_previous)
            continue;
        read->is_provisional = reader->rules_moved && read->versions.count;
        bool isolated = read->isolated || read->is_provisional;
        if (opens && (isolated || in_isolation))
            send_rollback(reader);
        in_isolation = opens ? isolated : in_isolation;
        waits_for_locks |= read->waits_for_locks;
        send_read(reader, read, opens);
    }
    if (in_isolation)
        send_rollback(reader);
    send_check(reader);
    send_version_check(reader);
    db_flush(reader->conn, on_batch_done, reader);
    reader->lock_watch.has_cancelled = false;
    if (waits_for_locks)
        lock_watch_start(&reader->lock_watch, reader->lookout);
}

static void start_next_batch(struct reader *reader)
{
    size_t end = reader->batch_start = reader->batch_end;
    for (int64_t expected_us = 0; end < reader->reads.count; end++) {
        const struct read *read = &reader->reads.items[end];
        expected_us += read->expected_us;
        bool full = end - reader->batch_start >= BATCH_READS || expected_us > BATCH_EXPECTED_US;
        if (full && end > reader->batch_start && !read->sequel)
            break;
    }
    reader->batch_end = end;
    send_batch(reader);
}

/* Each read lasted until the next one started. */
static void work_out_costs(struct reader *reader)
{
    int64_t ended_us = reader->batch_ended_us;
    for (size_t i = reader->batch_end; i-- > reader->batch_start;) {
        struct read *read = &reader->reads.items[i];
        if (!read->started_us)
            continue;
        read->cost_us = ended_us > read->started_us ? ended_us - read->started_us : 0;
        ended_us = read->started_us;
    }
}

static void report(struct reader *reader, size_t start, size_t end)
{
    for (size_t i = start; i < end; i++) {
        struct read *read = &reader->reads.items[i];
        read->on_done(read, read->failure);
        PQclear(read->rows);
        free(read->failure);
    }
}

static void finish(struct reader *reader, const struct error *err)
{
    reader->reads.count = reader->batch_start = reader->batch_end = 0;
    reader->on_done(reader->context, err);
}

/* Whether `read` would only go the way of `culprit`, and waste everyone's time again. */
static bool shares_fate(const struct reader *reader, const struct read *read,
                        const struct read *culprit)
{
    bool same_sql = strcmp(read->statement.sql, culprit->statement.sql) == 0;
    if (culprit->failure->code == ERR_TABLE_LOCKED)
        return same_sql;
    if (culprit->failure->code != ERR_QUERY_TIMEOUT || !read->trial)
        return false;
    return read->identity == culprit->identity ||
           (same_sql && read->one_plan && reader->timeouts >= MAX_TIMEOUTS);
}

/* Blames the read that `err` stopped. False if the transaction cannot go on. */
static bool blame(struct reader *reader, const struct error *err)
{
    struct read *batch_end = reader->reads.items + reader->batch_end;
    struct read *culprit = reader->reads.items + reader->batch_start;
    while (culprit < batch_end && !is_unanswered(culprit))
        culprit++;
    reader->timeouts += err->code == ERR_QUERY_TIMEOUT;
    if (err->code == ERR_UNAVAILABLE)
        return false;
    if (culprit == batch_end) /* a busy machine can make even the check time out */
        return err->code == ERR_QUERY_TIMEOUT && reader->timeouts <= MAX_TIMEOUTS;

    struct error locked;
    if (err->code == ERR_QUERY_TIMEOUT && reader->lock_watch.has_cancelled) {
        error_fill(&locked, ERR_TABLE_LOCKED, NULL, "a table that a policy reads is locked");
        err = &locked;
    }
    fail(culprit, err);
    for (struct read *read = culprit + 1; read < reader->reads.items + reader->reads.count; read++)
        if (shares_fate(reader, read, culprit))
            fail(read, err);
    return true;
}

static void conclude_batch(struct reader *reader)
{
    const struct error *err = reader->batch_failed ? &reader->batch_failure : NULL;
    size_t start = reader->batch_start;
    size_t end = reader->batch_end;
    if (!err && reader->verdict == RULES_MOVED) {
        forget_answers(reader);
        send_batch(reader);
    } else if (!err) {
        work_out_costs(reader);
        bool more = end < reader->reads.count;
        if (more)
            start_next_batch(reader);
        report(reader, start, end);
        if (!more)
            finish(reader, NULL);
    } else if (blame(reader, err)) {
        send_rollback(reader);
        send_batch(reader);
    } else {
        struct error lost = *err;
        lost.code = ERR_UNAVAILABLE;
        for (size_t i = start; i < reader->reads.count; i++)
            fail(&reader->reads.items[i], &lost);
        report(reader, start, reader->reads.count);
        finish(reader, &lost);
    }
}

static void on_second_look(struct question *question, bool versions_match)
{
    struct reader *reader = CONTAINER_OF(question, struct reader, second_look);
    reader->verdict = versions_match ? RULES_HOLD : RULES_MOVED;
    conclude_batch(reader);
}

/* A doubt is settled in a snapshot that is newer than every plan of the batch. */
static void on_watch_stopped(struct lock_watch *watch)
{
    struct reader *reader = CONTAINER_OF(watch, struct reader, lock_watch);
    if (reader->batch_failed || reader->verdict != RULES_IN_DOUBT) {
        conclude_batch(reader);
        return;
    }
    struct db_statement check = version_check_statement(&reader->check);
    reader->second_look.on_answer = on_second_look;
    lookout_ask(reader->lookout, &check, &reader->second_look);
}

static void on_batch_done(void *context, const struct error *err)
{
    struct reader *reader = context;
    reader->batch_failed = err != NULL;
    if (err)
        reader->batch_failure = *err;
    lock_watch_stop(&reader->lock_watch, on_watch_stopped);
}

void reader_run(struct reader *reader, struct lookout *lookout, db_done_fn *on_done, void *context)
{
    reader->lookout = lookout;
    reader->on_done = on_done;
    reader->context = context;
    reader->timeouts = 0;
    if (!reader->has_savepoint)
        db_send_sql(reader->conn, "savepoint reads");
    reader->has_savepoint = true;
    start_next_batch(reader);
}
