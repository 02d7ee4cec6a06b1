/* How an attempt to run a request ends: with a response, or with another attempt. */
#include "api/rest/call.h"
#include "query/refusal.h"

static void call_free(struct rest_call *call)
{
    request_release(&call->queued);
    if (call->user)
        user_remove_connection(call->user);
    user_unref(call->user);
    call->rest->held_bytes -= call->held_bytes;
    PQclear(call->result);
    statement_release(&call->statement);
    buf_fini(&call->applied);
    catalog_unref(call->catalog);
    identity_unref(call->identity);
    free(call);
}

void rest_end_refused(struct rest_call *call)
{
    rest_respond_failure(call);
    call_free(call);
}

void rest_answer(struct rest_call *call)
{
    rest_respond(call);
    call_free(call);
}

/* Nobody reads the response, but the exchange must get one. */
void rest_drop(struct rest_call *call)
{
    enum { CLIENT_CLOSED_REQUEST = 499 };
    http_respond(call->exchange, CLIENT_CLOSED_REQUEST, "text/plain", "", 0);
    call_free(call);
}

void rest_refuse_for_database(struct rest_call *call, const struct error *err)
{
    call->err = *err;
    if (err->code == ERR_UNKNOWN_COLUMN || err->code == ERR_UNKNOWN_TABLE)
        engine_check_schema(call->rest->engine);
    /* Only PostgreSQL parses the whole body. */
    if (call->request.body && strcmp(err->sqlstate, "22P02") == 0 &&
        strstr(err->message, "for type json"))
        call->statement.query.postgrest_code = "PGRST102";
    refusal_explain(call->catalog, call->rest->settings, &call->err);
    rest_end_refused(call);
}

void rest_run_again(struct rest_call *call, int64_t pause_us)
{
    request_release(&call->queued);
    call->conn = NULL;
    call->previous_in_batch = NULL;
    call->progress = WRITE_UNFINISHED;
    call->chosen_status = 0;
    call->chosen_headers = NULL;
    PQclear(call->result);
    call->result = NULL;

    call->queued.batch_key = NULL;
    call->queued.cost_us = 0;
    request_queue_add(&call->rest->queue, &call->queued, call->user, pause_us);
}
