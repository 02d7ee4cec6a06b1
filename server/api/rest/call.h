/* One REST request from arrival to response. Private to this folder. */
#pragma once

#include "api/rest/rest.h"
#include "query/statement.h"
#include "realtime/read/lock_watch.h"

#include <jansson.h>

enum { TRIAL_US = 50000 }; /* how long a statement in a batch may run */

enum write_progress {
    WRITE_UNFINISHED,  /* no COMMIT has been sent; a read stays here */
    WRITE_COMMIT_SENT, /* behind the write, which may still be running */
    WRITE_SAVED,       /* the write has ended, and may_commit.sql has not passed it */
    WRITE_COMMITS,
    WRITE_COMMITTED,
};

struct chosen_header {
    struct chosen_header *next;
    const char *name, *value;
};

struct rest_call {
    struct rest *rest;
    struct http_exchange *exchange;
    struct identity *identity;
    struct catalog *catalog;
    size_t held_bytes; /* its part of the total */

    struct request request;
    bool names_profile;
    bool rolls_back;
    const char *timezone; /* or NULL */
    struct buf applied;   /* the value of Preference-Applied */

    struct job compilation;
    struct statement statement;
    struct error err;
    struct db_conn *conn;
    PGresult *result;
    bool rules_moved;
    struct rights_check rights;
    struct lock_watch lock_watch;
    bool flight_failed; /* with `err` */
    enum write_progress progress;

    uint64_t shape;     /* a hash of its SQL and its role */
    bool is_plain_read; /* it could join a batch if it were cheap, so it is timed */
    int64_t read_began_us;
    struct rest_call *previous_in_batch;

    struct user *user; /* NULL until it counts among that user's connections */
    struct queued_request queued;
    int64_t started_us; /* when it first got a connection */

    /* What the SQL says of the response: as it set it, or NULL; and once that is checked. */
    const char *status_setting, *headers_setting;
    long chosen_status; /* or 0 */
    struct chosen_header *chosen_headers;

    /* What a write tells capture: an upsert can both insert and update. */
    struct api_write writes[2];
    size_t write_count;
};

/* Takes a reference to `identity`, and always responds. */
void rest_run(struct rest *rest, struct http_exchange *exchange, const char *table,
              struct identity *identity);

/* Each of these responds and frees the call. The second gives the call's own error. */
void rest_answer(struct rest_call *call);
void rest_end_refused(struct rest_call *call);
void rest_refuse_for_database(struct rest_call *call, const struct error *err);
void rest_drop(struct rest_call *call);

/* Gives back its connection, and has it wait for a transaction of its own. */
void rest_run_again(struct rest_call *call, int64_t pause_us);

/* Valid until it is called for another shape. */
struct known_shape *rest_known_shape(const struct rest_call *call);

/* transaction.c. The last two serve batches too. */
void rest_run_transaction(struct rest_call *call, struct db_conn *conn);
void rest_send_settings(struct lock_watch *watch, struct db_conn *conn, long timeout_ms,
                        enum lock_watch_mode mode);

/*
 * The second undoes all that reads have set since the first, and ends the transaction. A helper may
 * have been replaced by one that sets things for the session, and the checks answer too late.
 */
void rest_begin_reads(struct db_conn *conn);
void rest_end_reads(struct db_conn *conn);
void rest_send_statement(struct rest_call *call);

/* batch.c. The first goes before the call is queued, and the second takes all of a batch. */
void rest_consider_batch(struct rest_call *call);
void rest_run_batch(struct rest_call *first, struct db_conn *conn);

/* They time a plain read, from the clocks of identity_assume_timed() before and after it. */
db_rows_fn rest_on_read_began, rest_on_read_ended;

/* Keeps its shape and its user out of the next batches. */
void rest_note_failed_trial(struct rest_call *call);

/* Adds `more` to one request's `*held_bytes` and to the total, unless that passes the limit. */
MUST_CHECK bool rest_hold(struct rest *rest, size_t *held_bytes, size_t more);
#define REST_FULL_HINT "try again, or raise ROWCAST_MAX_TOTAL_QUEUE_BYTES"

/* Responds with PostgREST's status and error body. */
void rest_refuse(struct http_exchange *exchange, const struct error *err);

/* Fills the call's request from the method and the headers. */
MUST_CHECK bool rest_read_request(struct rest_call *call, const char *table);

/* Fills the call's error, under one of PostgREST's codes, and returns false. */
PRINTF_LIKE(5)
bool rest_fail(struct rest_call *call, enum error_code code, const char *postgrest_code,
               const char *hint, const char *format, ...);

/* Responds with the call's error. */
void rest_respond_failure(struct rest_call *call);

/* Whether the statement's result is what the client demanded. If not, a write must roll back. */
MUST_CHECK bool rest_check_result(struct rest_call *call);

void rest_respond(struct rest_call *call);

/* A column of the statement's result: its text, "" for NULL. */
const char *rest_result_text(const struct rest_call *call, int column);

/* These go before the statement and after it. */
void rest_assume_identity(struct rest_call *call, db_rows_fn *on_clock);
void rest_ask_response_settings(struct rest_call *call);

/* Sets the chosen status and headers, or the call's error. */
MUST_CHECK bool rest_read_response_settings(struct rest_call *call);

/* Adds a JSON object's members to the chosen headers. False if one of them may not be set. */
MUST_CHECK bool rest_choose_headers(struct rest_call *call, const json_t *object);

/* NULL unless the SQL chose it. */
const char *rest_chosen_header(const struct rest_call *call, const char *name);

/* Responds, with what the SQL chose in place of `status` and `content_type`. */
void rest_send_response(struct rest_call *call, int status, const char *content_type,
                        const char *body, size_t len);

static inline bool rest_is_final_status(long status)
{
    return status >= 200 && status < 600;
}
