/* Finds who sent a request. One whose token needs a key that is being fetched waits for it. */
#include "api/http_token.h"
#include "api/rest/call.h"

#include <utlist.h>

struct waiting_request {
    struct auth_waiter waiter;
    struct rest *rest;
    struct http_exchange *exchange;
    const char *table;
    size_t held_bytes;
    struct waiting_request *prev, *next;
};

/* False if the request has to wait for keys. */
static bool try_request(const struct waiting_request *request, struct auth_waiter *waiter)
{
    struct auth_grant grant;
    struct error err;
    enum auth_outcome outcome =
        http_token_check(request->rest->auth, request->exchange, waiter, &grant, &err);
    if (outcome == AUTH_REFUSED)
        rest_refuse(request->exchange, &err);
    if (outcome == AUTH_GRANTED) {
        rest_run(request->rest, request->exchange, request->table, grant.identity);
        identity_unref(grant.identity);
    }
    return outcome != AUTH_WAITING;
}

static void stop_waiting(struct waiting_request *request)
{
    auth_cancel_wait(&request->waiter);
    DL_DELETE(request->rest->waiting, request);
    request->rest->held_bytes -= request->held_bytes;
}

static void on_keys(struct auth_waiter *waiter)
{
    struct waiting_request *request = CONTAINER_OF(waiter, struct waiting_request, waiter);
    stop_waiting(request);
    try_request(request, NULL);
    free(request);
}

static void turn_away(struct waiting_request *request, const char *hint, const char *why)
{
    struct error err;
    error_fill(&err, ERR_UNAVAILABLE, hint, "%s", why);
    stop_waiting(request);
    rest_refuse(request->exchange, &err);
    free(request);
}

void rest_handle(struct rest *rest, struct http_exchange *exchange, const char *table)
{
    struct waiting_request *request = mem_alloc(sizeof *request);
    *request = (struct waiting_request){
        .waiter.on_keys = on_keys, .rest = rest, .exchange = exchange, .table = table};
    if (try_request(request, &request->waiter)) {
        free(request);
        return;
    }
    DL_APPEND(rest->waiting, request);
    /* No queue limits how many wait, so small ones count too. */
    if (!rest_hold(rest, &request->held_bytes, http_request_bytes(exchange)))
        turn_away(request, REST_FULL_HINT, "too many requests are waiting for signing keys");
}

static void turn_away_all(struct rest *rest)
{
    struct waiting_request *request, *next;
    DL_FOREACH_SAFE (rest->waiting, request, next)
        turn_away(request, "try again shortly", "the server is stopping");
}

void rest_stop(struct rest *rest)
{
    turn_away_all(rest);
    worker_fini(&rest->compiler);
    guard_cache_use(&rest->guards, NULL);
}
