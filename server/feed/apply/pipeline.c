#include "feed/apply/pipeline.h"

#include "base/hash.h"
#include "feed/link.h"
#include "feed/session.h"

enum { MOST_UNANSWERED = 2000, MOST_UNANSWERED_BYTES = 8 * 1024 * 1024 };

struct prepared {
    struct number_text name;
    UT_hash_handle hh;
    char sql[];
};

static bool note_sent(struct pipeline *pipeline, int sent, enum expectation expectation,
                      struct error *err)
{
    VEC_PUSH(&pipeline->sent, (struct sent){pipeline->origin, expectation});
    return sent || db_error(err, pipeline->conn, NULL);
}

static const char *prepare(struct pipeline *pipeline, const char *sql, struct error *err)
{
    size_t len = strlen(sql);
    struct prepared *prepared;
    HASH_FIND(hh, pipeline->prepared, sql, len, prepared);
    if (prepared)
        return prepared->name.text;
    prepared = mem_alloc(sizeof *prepared + len + 1);
    memcpy(prepared->sql, sql, len + 1);
    prepared->name = number_text(HASH_COUNT(pipeline->prepared));
    HASH_ADD_KEYPTR(hh, pipeline->prepared, prepared->sql, len, prepared);
    int sent = PQsendPrepare(pipeline->conn, prepared->name.text, sql, 0, NULL);
    return note_sent(pipeline, sent, ANY_ROWS, err) ? prepared->name.text : NULL;
}

bool pipeline_send(struct pipeline *pipeline, const char *sql, int param_count,
                   const char *const *params, enum expectation expectation, struct error *err)
{
    if (!PQenterPipelineMode(pipeline->conn))
        return db_error(err, pipeline->conn, NULL);
    const char *name = prepare(pipeline, sql, err);
    if (!name ||
        !note_sent(pipeline,
                   PQsendQueryPrepared(pipeline->conn, name, param_count, params, NULL, NULL, 0),
                   expectation, err))
        return false;
    for (int i = 0; i < param_count; i++)
        pipeline->sent_bytes += params[i] ? strlen(params[i]) : 0;
    return (pipeline->sent.count < MOST_UNANSWERED &&
            pipeline->sent_bytes < MOST_UNANSWERED_BYTES) ||
           pipeline_drain(pipeline, err);
}

static bool check_answer(PGconn *conn, PGresult *result, const struct sent *sent, struct error *err)
{
    ExecStatusType status = PQresultStatus(result);
    if (status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK)
        return sent->expectation == ANY_ROWS || strcmp(PQcmdTuples(result), "1") == 0 ||
               error_set(err, ERR_FAILED, "revert the later changes to it as well",
                         "its row has changed since");
    db_error(err, conn, result);
    /* PostgreSQL's message would quote the value. */
    if (strncmp(err->sqlstate, "22", 2) == 0)
        error_fill(err, ERR_FAILED, "give the target's columns the source's types",
                   "a value does not fit its column (SQLSTATE %s)", err->sqlstate);
    return false;
}

bool pipeline_drain(struct pipeline *pipeline, struct error *err)
{
    PGconn *conn = pipeline->conn;
    if (!pipeline->sent.count)
        return true;
    bool ok = PQpipelineSync(conn) || db_error(err, conn, NULL);
    VEC_EACH (sent, &pipeline->sent) {
        PGresult *result = link_next_result(conn);
        if (ok && !(ok = check_answer(conn, result, sent, err)))
            pipeline->origin = sent->origin;
        PQclear(result);
        PQclear(link_next_result(conn)); /* the NULL that ends each statement's answers */
    }
    PQclear(link_next_result(conn)); /* the answer to the sync */
    pipeline->sent.count = pipeline->sent_bytes = 0;
    return (PQexitPipelineMode(conn) || (ok && db_error(err, conn, NULL))) && ok;
}

bool pipeline_blame(const struct pipeline *pipeline, struct error *err)
{
    const struct origin *origin = &pipeline->origin;
    struct buf where = {0};
    if (origin->line) {
        buf_printf(&where, "line %zu: ", origin->line);
    } else if (origin->position.source) {
        buf_add_str(&where, "the event at ");
        position_add(&where, &origin->position);
        buf_add_str(&where, ": ");
    }
    error_fill(err, err->code, err->hint, "%s%s", buf_str(&where), err->message);
    buf_fini(&where);
    return false;
}

void pipeline_fini(struct pipeline *pipeline)
{
    HASH_FREE_ALL(pipeline->prepared);
    VEC_FINI(&pipeline->sent);
    PQfinish(pipeline->conn);
}
