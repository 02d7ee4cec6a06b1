/* From a statement's result to PostgREST's status and headers. */
#include "api/rest/call.h"
#include "base/url.h"

#include <jansson.h>
#include <stdio.h>

enum { HTTP_OK = 200, HTTP_CREATED = 201, HTTP_NO_CONTENT = 204, HTTP_PARTIAL_CONTENT = 206 };

/* Proxies refuse responses with long headers, so a longer address is left out. */
enum { MAX_LOCATION_BYTES = 1024, MAX_RANGE_BYTES = 80 };

const char *rest_result_text(const struct rest_call *call, int column)
{
    return PQgetvalue(call->result, 0, column);
}

static long result_count(const struct rest_call *call, int column)
{
    return strtol(rest_result_text(call, column), NULL, 10);
}

static void add_header(struct rest_call *call, const char *name, const char *value)
{
    if (!rest_chosen_header(call, name))
        http_add_header(call->exchange, name, value);
}

static void add_content_range(struct rest_call *call, long first, long count)
{
    char range[MAX_RANGE_BYTES];
    const char *total = call->request.counts ? rest_result_text(call, STATEMENT_TOTAL) : "*";
    if (count)
        (void)snprintf(range, sizeof range, "%ld-%ld/%s", first, first + count - 1, total);
    else
        (void)snprintf(range, sizeof range, "*/%s", total);
    add_header(call, "Content-Range", range);
}

static bool refuse_count(struct rest_call *call, const char *postgrest_code, const char *message,
                         const char *detail)
{
    rest_fail(call, ERR_BAD_QUERY, postgrest_code, NULL, "%s", message);
    error_set_detail(&call->err, detail);
    return false;
}

/* A read, or a call: its answer is a range of rows. */
static bool gives_range(const struct request *request)
{
    return request->action == ACTION_READ || request->action == ACTION_CALL;
}

static bool check_affected(struct rest_call *call)
{
    struct query *query = &call->statement.query;
    const struct function *function = query->root->table->function;
    if (call->request.max_affected == NO_MAX_AFFECTED || call->request.action == ACTION_READ)
        return true;
    if (function && !function->returns_set)
        return rest_fail(call, ERR_BAD_QUERY, "PGRST128", "have it return the rows that it changes",
                         "max-affected needs a function that returns a set");

    long affected = result_count(call, function ? STATEMENT_MERGED : STATEMENT_TOTAL);
    return affected <= call->request.max_affected ||
           refuse_count(call, "PGRST124", "Query result exceeds max-affected preference constraint",
                        arena_printf(&query->arena, "The query affects %ld rows", affected));
}

/* Clients match these texts: supabase-js looks for "0 rows". */
bool rest_check_result(struct rest_call *call)
{
    struct query *query = &call->statement.query;
    long shown = result_count(call, STATEMENT_SHOWN);
    long total = result_count(call, STATEMENT_TOTAL);
    long offset = query->root->offset;
    if (call->request.is_put && (shown != 1 || total != 1))
        return rest_fail(call, ERR_BAD_MESSAGE, "PGRST115", "send one row, with the URL's key",
                         "the body's primary key does not match the filter");
    if (call->request.singular && shown != 1)
        return refuse_count(call, "PGRST116", "Cannot coerce the result to a single JSON object",
                            arena_printf(&query->arena, "The result contains %ld rows", shown));
    if (!check_affected(call) || !rest_read_response_settings(call))
        return false;
    if (!gives_range(&call->request) || !call->request.counts || offset <= total)
        return true;
    add_content_range(call, 0, 0);
    return refuse_count(call, "PGRST103", "Requested range not satisfiable",
                        arena_printf(&query->arena,
                                     "An offset of %ld was requested, but there are only %ld rows.",
                                     offset, total));
}

/* `arguments` are decoded "name=value" texts. */
static void add_location(struct rest_call *call, const char *header, const char *const *arguments,
                         size_t count)
{
    struct buf location = {0};
    url_encode(&location, http_request(call->exchange)->path, "/");
    for (size_t i = 0; i < count && location.len <= MAX_LOCATION_BYTES; i++) {
        buf_add_char(&location, i ? '&' : '?');
        url_encode(&location, arguments[i], "=,()*:!");
    }
    if (location.len <= MAX_LOCATION_BYTES)
        add_header(call, header, buf_str(&location));
    buf_fini(&location);
}

static void add_row_location(struct rest_call *call)
{
    struct query *query = &call->statement.query;
    const struct column_list *columns = table_write_key(query->root->table);
    const char **filters = ARENA_NEW(&query->arena, const char *, columns->count);
    json_t *parts = json_loads(rest_result_text(call, STATEMENT_LOCATION), 0, NULL);
    size_t count = 0;
    for (const char *part; (part = json_string_value(json_array_get(parts, count))); count++)
        filters[count] = arena_printf(&query->arena, "%s=eq.%s", columns->items[count]->name, part);
    json_decref(parts);

    if (count && count == columns->count)
        add_location(call, "Location", filters, count);
}

static int describe_read(struct rest_call *call)
{
    long shown = result_count(call, STATEMENT_SHOWN);
    add_content_range(call, call->statement.query.root->offset, shown);
    const struct function *function = call->statement.query.root->table->function;
    if (function && function->result_kind == RESULT_VOID)
        return HTTP_NO_CONTENT;
    if (!function)
        add_location(call, "Content-Location", call->request.arguments,
                     call->request.argument_count);
    return shown < result_count(call, STATEMENT_TOTAL) ? HTTP_PARTIAL_CONTENT : HTTP_OK;
}

static int describe_write(struct rest_call *call)
{
    const struct request *request = &call->request;
    long written = result_count(call, STATEMENT_TOTAL);
    long merged = result_count(call, STATEMENT_MERGED);
    if (!request->is_put)
        add_content_range(call, 0, request->action == ACTION_UPDATE ? written : 0);
    if (request->returns_key && written == 1 && !merged)
        add_row_location(call);

    if (request->action != ACTION_INSERT || (request->is_put && !request->returns_rows))
        return request->returns_rows ? HTTP_OK : HTTP_NO_CONTENT;
    bool only_merged = request->resolution == RESOLUTION_MERGE && written == merged;
    return only_merged ? HTTP_OK : HTTP_CREATED;
}

static const char *content_type(const struct request *request)
{
    static const char *const types[2][2] = {
        {"application/json; charset=utf-8",
         "application/vnd.pgrst.array+json;nulls=stripped; charset=utf-8"},
        {"application/vnd.pgrst.object+json; charset=utf-8",
         "application/vnd.pgrst.object+json;nulls=stripped; charset=utf-8"},
    };
    if (request->action != ACTION_READ && !request->returns_rows)
        return NULL;
    return request->as_csv ? "text/csv; charset=utf-8"
                           : types[request->singular][request->strips_nulls];
}

void rest_respond(struct rest_call *call)
{
    int status = gives_range(&call->request) ? describe_read(call) : describe_write(call);
    const char *type = status == HTTP_NO_CONTENT ? NULL : content_type(&call->request);
    if (type && call->names_profile)
        add_header(call, "Content-Profile", call->request.schema);
    if (call->applied.len)
        add_header(call, "Preference-Applied", call->applied.data);
    rest_send_response(call, status, type, rest_result_text(call, STATEMENT_BODY),
                       (size_t)PQgetlength(call->result, 0, STATEMENT_BODY));
}
