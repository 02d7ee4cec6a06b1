/*
 * Undoes events by reading them backwards, in one transaction. Each statement also checks that its
 * row is as the event left it, so a revert never overwrites a later change.
 */
#include "base/asset.h"
#include "base/log.h"
#include "base/quote.h"
#include "db/blocking.h"
#include "feed/apply/apply.h"
#include "feed/apply/changes.h"
#include "feed/lines.h"

#include <errno.h>
#include <unistd.h>

struct revert {
    struct target target;
    struct statement statement;
    const struct revert_range *range;
    struct position commit;   /* of the transaction being read */
    struct position earliest; /* undone so far: a line that is not before it is a repeat */
    size_t undone;
};

static bool in_range(const struct revert_range *range, const struct record *record)
{
    struct position end = record->position;
    struct position start = record->position;
    end.index = INDEX_END;
    start.index = 0;
    return (!range->transaction_id ||
            json_span_equals(record->transaction_id, json_span_of(range->transaction_id))) &&
           (!range->after.source || (position_same_history(&end, &range->after) &&
                                     position_compare(&end, &range->after) > 0)) &&
           (!range->through.source || (position_same_history(&start, &range->through) &&
                                       position_compare(&start, &range->through) <= 0));
}

static bool take_line(struct revert *revert, const struct line *line, struct error *err)
{
    struct record record;
    struct target *target = &revert->target;
    target->pipeline.origin = (struct origin){0};
    if (!target_parse(target, &record, line->text, line->len, err))
        return error_set(err, err->code, err->hint, "at byte %lld: %s", (long long)line->offset,
                         err->message);
    if (record.op == OP_COMMIT)
        revert->commit = record.position;
    if (record.op < OP_CREATE || record.op > OP_TRUNCATE || record.position.chunk ||
        !in_range(revert->range, &record) ||
        (position_same_history(&record.position, &revert->earliest) &&
         position_compare(&record.position, &revert->earliest) >= 0))
        return true;
    target->pipeline.origin.position = revert->earliest = record.position;
    if (!position_same_group(&record.position, &revert->commit))
        return error_set(err, ERR_FAILED, "give whole transactions",
                         "its transaction has no commit event");
    revert->undone++;
    const struct target_table *table = target_table(target, &record, err);
    return table && change_revert(target, &revert->statement, table, &record, err);
}

/* Schema events come before their rows, so reading backwards would meet them too late. */
static bool adopt_money(struct target *target, int file, struct error *err)
{
    static const char sign[] = "\"money\"";
    struct lines lines = lines_from_end(file);
    struct line line;
    struct record record;
    struct error reported_later;
    bool ok;
    while ((ok = lines_previous(&lines, &line, err)) && line.text)
        if (memmem(line.text, line.len, sign, strlen(sign)) &&
            record_parse(&record, line.text, line.len, &reported_later) &&
            !(ok = target_adopt_money(target, &record, err)))
            break;
    lines_fini(&lines);
    return ok;
}

static bool undo_lines(struct revert *revert, int file, struct error *err)
{
    struct lines lines = lines_from_end(file);
    struct line line;
    bool ok;
    do
        ok = lines_previous(&lines, &line, err) && (!line.text || take_line(revert, &line, err));
    while (ok && line.text);
    lines_fini(&lines);
    struct pipeline *pipeline = &revert->target.pipeline;
    return (ok && pipeline_drain(pipeline, err)) || pipeline_blame(pipeline, err);
}

/* A replica checks no foreign key, and later rows may refer to one that is being taken away. */
static bool check_foreign_keys(struct target *target, struct error *err)
{
    enum { NAME, QUERY };
    struct buf oids = {0};
    buf_add_str(&oids, "{}");
    for (const struct target_table *table = target->tables; table; table = table->hh.next)
        quote_array_append(&oids, number_text(table->oid).text);
    PGresult *keys = target_query(target, asset_text("server/feed/apply/sql/orphans.sql"),
                                  PARAMS(oids.data), err);
    bool ok = keys && db_run(target->pipeline.conn, "SET LOCAL enable_seqscan = on", err);
    for (int row = 0; ok && row < PQntuples(keys); row++) {
        PGresult *orphans = target_query(target, PQgetvalue(keys, row, QUERY), NO_PARAMS, err);
        ok = orphans && (!PQntuples(orphans) ||
                         error_set(err, ERR_FAILED, "revert the later changes as well",
                                   "rows have changed since: foreign key %s would be broken",
                                   PQgetvalue(keys, row, NAME)));
        PQclear(orphans);
    }
    PQclear(keys);
    buf_fini(&oids);
    return ok;
}

static bool revert_file(const char *url, const struct settings *settings, int file,
                        const struct revert_range *range, struct error *err)
{
    struct revert revert = {.range = range};
    struct target *target = &revert.target;
    bool ok = target_open(target, url, settings, err) && adopt_money(target, file, err) &&
              db_transaction_begin(target->pipeline.conn, err) &&
              db_run(target->pipeline.conn, "SET CONSTRAINTS ALL DEFERRED", err) &&
              undo_lines(&revert, file, err) &&
              (revert.undone ||
               error_set(err, ERR_FAILED, "snapshot rows are not changes", "no change matches")) &&
              check_foreign_keys(target, err) &&
              db_transaction_end(target->pipeline.conn, true, err);
    if (ok)
        log_info("reverted %zu changes", revert.undone);
    else if (err->code != ERR_UNAVAILABLE)
        error_fill(err, err->code, err->hint, "nothing was reverted: %s", err->message);
    target_close(target);
    statement_fini(&revert.statement);
    return ok;
}

static bool copy_input(int input, int file)
{
    char block[64 * 1024];
    ssize_t got;
    while ((got = read(input, block, sizeof block)) > 0)
        if (!write_all(file, block, (size_t)got))
            return false;
    return got == 0;
}

bool apply_revert(const char *url, const struct settings *settings, int input,
                  const struct revert_range *range, struct error *err)
{
    if (lseek(input, 0, SEEK_CUR) >= 0)
        return revert_file(url, settings, input, range, err);

    int spool = open_temporary_file();
    bool ok = spool >= 0 && copy_input(input, spool)
                  ? revert_file(url, settings, spool, range, err)
                  : error_set(err, ERR_FAILED, "give the events as a file",
                              "cannot keep the input in a temporary file: %s", strerror(errno));
    if (spool >= 0)
        close(spool);
    return ok;
}
