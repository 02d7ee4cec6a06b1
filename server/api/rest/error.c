/* Errors as PostgREST gives them: its statuses, and a body with code, details, hint and message. */
#include "api/rest/call.h"
#include "base/json_writer.h"
#include "base/metrics.h"
#include "base/text.h"

enum { HTTP_UNAUTHORIZED = 401, HTTP_UNSUPPORTED_MEDIA_TYPE = 415 };

/* Where PostgREST has no such error, clients get Rowcast's own code. */
static const char *const postgrest_codes[ERROR_CODE_COUNT] = {
    [ERR_BAD_MESSAGE] = "PGRST102",          [ERR_BAD_QUERY] = "PGRST100",
    [ERR_UNSUPPORTED] = "PGRST127",          [ERR_UNKNOWN_TABLE] = "PGRST205",
    [ERR_UNKNOWN_FUNCTION] = "PGRST202",     [ERR_UNKNOWN_COLUMN] = "42703",
    [ERR_UNKNOWN_RELATIONSHIP] = "PGRST200", [ERR_AMBIGUOUS_RELATIONSHIP] = "PGRST201",
    [ERR_UNAUTHENTICATED] = "PGRST302",      [ERR_INVALID_TOKEN] = "PGRST301",
    [ERR_TOKEN_EXPIRED] = "PGRST303",        [ERR_PERMISSION_DENIED] = "42501",
    [ERR_UNAVAILABLE] = "PGRST000",
};

/* By SQLSTATE or PostgREST's code. The first prefix that fits decides. */
static const struct {
    const char *prefix;
    int status;
} statuses[] = {
    {"PGRST101", 405}, {"PGRST105", 405}, {"PGRST203", 300}, {"PGRST103", 416}, {"PGRST106", 406},
    {"PGRST107", 406}, {"PGRST116", 406}, {"PGRST117", 405}, {"08", 503},       {"09", 500},
    {"0L", 403},       {"0P", 403},       {"23503", 409},    {"23505", 409},    {"25006", 405},
    {"25", 500},       {"28", 403},       {"2D", 500},       {"38", 500},       {"39", 500},
    {"3B", 500},       {"40", 500},       {"42501", 403},    {"42883", 404},    {"42P01", 404},
    {"42P17", 500},    {"53400", 500},    {"53", 503},       {"54", 500},       {"55", 500},
    {"57P", 503},      {"57", 500},       {"58", 500},       {"F0", 500},       {"HV", 500},
    {"P0001", 400},    {"P0", 500},       {"XX", 500},
};

static const char *code_of(const struct error *err)
{
    if (err->sqlstate[0])
        return err->sqlstate;
    return postgrest_codes[err->code] ? postgrest_codes[err->code] : error_kinds[err->code].name;
}

static int status_of(const struct error *err, const char *code)
{
    /* A trigger or a policy picks its own with RAISE … USING ERRCODE = 'PT402'. */
    long chosen = strncmp(code, "PT", 2) == 0 ? strtol(code + 2, NULL, 10) : 0;
    if (chosen >= 400 && chosen < 600)
        return (int)chosen;
    if (err->code == ERR_BAD_MESSAGE && strcmp(code, "PGRST107") == 0)
        return HTTP_UNSUPPORTED_MEDIA_TYPE;
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        if (text_starts_with(code, statuses[i].prefix))
            return statuses[i].status;
    return error_kinds[err->code].http_status;
}

static void respond(struct http_exchange *exchange, const struct error *err, const char *code,
                    int status)
{
    bool bad_token = err->code == ERR_INVALID_TOKEN || err->code == ERR_TOKEN_EXPIRED;
    if (status == HTTP_UNAUTHORIZED)
        http_add_header(exchange, "WWW-Authenticate",
                        bad_token ? "Bearer error=\"invalid_token\"" : "Bearer");
    http_refuse(exchange, status, code, err);
}

void rest_refuse(struct http_exchange *exchange, const struct error *err)
{
    respond(exchange, err, code_of(err), status_of(err, code_of(err)));
}

static void respond_with_body(struct rest_call *call, int status, const char *code,
                              const char *details_json, const char *hint, const char *message)
{
    struct buf body = {0};
    json_begin_object(&body, NULL);
    json_put_text(&body, "code", code);
    json_put_raw(&body, "details", details_json);
    json_put_text(&body, "hint", hint);
    json_put_text(&body, "message", message);
    json_end_object(&body);

    metric_count_error(call->err.code);
    rest_send_response(call, status, "application/json; charset=utf-8", body.data, body.len);
    buf_fini(&body);
}

/* RAISE SQLSTATE 'PGRST' gives the body as JSON in its message, the rest in its detail. */
static bool respond_as_raised(struct rest_call *call)
{
    json_t *body = json_loads(call->err.message, 0, NULL);
    json_t *head = json_loads(call->err.detail, 0, NULL);
    const char *code = json_string_value(json_object_get(body, "code"));
    const char *message = json_string_value(json_object_get(body, "message"));
    const json_t *headers = json_object_get(head, "headers");
    long status = (long)json_integer_value(json_object_get(head, "status"));

    bool valid = code && message && rest_is_final_status(status) &&
                 (!headers || rest_choose_headers(call, headers));
    if (valid) {
        char *details = json_dumps(json_object_get(body, "details"), JSON_ENCODE_ANY);
        respond_with_body(call, (int)status, code, details,
                          json_string_value(json_object_get(body, "hint")), message);
        free(details);
    }
    json_decref(body);
    json_decref(head);
    return valid || rest_fail(call, ERR_FAILED, "PGRST121",
                              "MESSAGE needs code and message in under 512 bytes, and DETAIL needs "
                              "status and may have headers, in under 256",
                              "could not parse the JSON of RAISE SQLSTATE 'PGRST'");
}

void rest_respond_failure(struct rest_call *call)
{
    const struct error *err = &call->err;
    call->chosen_status = 0;
    call->chosen_headers = NULL;
    if (strcmp(err->sqlstate, "PGRST") == 0 && respond_as_raised(call))
        return;

    const char *finer_code = call->statement.query.postgrest_code;
    const char *code = finer_code ? finer_code : code_of(err);
    const char *details = call->statement.query.details_json;
    if (details) {
        respond_with_body(call, status_of(err, code), code, details, err->hint, err->message);
        return;
    }

    /* Someone who has not signed in is told to, not forbidden. */
    const char *anon_role = call->rest->settings->anon_role;
    bool may_sign_in = err->code == ERR_PERMISSION_DENIED && anon_role &&
                       strcmp(call->identity->role, anon_role) == 0;
    respond(call->exchange, err, code, may_sign_in ? HTTP_UNAUTHORIZED : status_of(err, code));
}
