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

static void add_content_range(struct rest_call *call, long first, long count)
{
    char range[MAX_RANGE_BYTES];
    const char *total = call->request.counts ? rest_result_text(call, STATEMENT_TOTAL) : "*";
    if (count)
        (void)snprintf(range, sizeof range, "%ld-%ld/%s", first, first + count - 1, total);
    else
        (void)snprintf(range, sizeof range, "*/%s", total);
    http_add_header(call->exchange, "Content-Range", range);
}

static bool refuse_count(struct rest_call *call, const char *postgrest_code, const char *message,
                         const char *detail)
{
    rest_fail(call, ERR_BAD_QUERY, postgrest_code, NULL, "%s", message);
    error_set_detail(&call->err, detail);
    return false;
}

/* Clients match these texts: supabase-js looks for "0 rows". */
bool rest_check_result(struct rest_call *call)
{
    struct query *query = &call->statement.query;
    long shown = result_count(call, STATEMENT_SHOWN);
    long total = result_count(call, STATEMENT_TOTAL);
    long offset = query->root->offset;
    if (call->request.singular && shown != 1)
        return refuse_count(call, "PGRST116", "Cannot coerce the result to a single JSON object",
                            arena_printf(&query->arena, "The result contains %ld rows", shown));
    if (call->max_affected != NO_MAX_AFFECTED && total > call->max_affected)
        return refuse_count(call, "PGRST124",
                            "Query result exceeds max-affected preference constraint",
                            arena_printf(&query->arena, "The query affects %ld rows", total));
    if (call->request.action != ACTION_READ || !call->request.counts || offset <= total)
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
        http_add_header(call->exchange, header, buf_str(&location));
    buf_fini(&location);
}

static void add_row_location(struct rest_call *call, const char *key)
{
    struct query *query = &call->statement.query;
    const struct column_list *columns = &query->root->table->key;
    const char **filters = ARENA_NEW(&query->arena, const char *, columns->count);
    json_t *parts = columns->count > 1 ? json_loads(key, 0, NULL) : NULL;
    for (size_t i = 0; i < columns->count; i++)
        filters[i] = arena_printf(&query->arena, "%s=eq.%s", columns->items[i]->name,
                                  parts ? json_string_value(json_array_get(parts, i)) : key);
    json_decref(parts);
    add_location(call, "Location", filters, columns->count);
}

static int describe_read(struct rest_call *call)
{
    long shown = result_count(call, STATEMENT_SHOWN);
    add_content_range(call, call->statement.query.root->offset, shown);
    add_location(call, "Content-Location", call->request.arguments, call->request.argument_count);
    return shown < result_count(call, STATEMENT_TOTAL) ? HTTP_PARTIAL_CONTENT : HTTP_OK;
}

static int describe_write(struct rest_call *call)
{
    const struct request *request = &call->request;
    long written = result_count(call, STATEMENT_TOTAL);
    add_content_range(call, 0, request->action == ACTION_UPDATE ? written : 0);
    if (request->returns_key && written == 1 && call->write_count && call->writes[0].key_count)
        add_row_location(call, call->writes[0].keys[0]);

    if (request->action != ACTION_INSERT)
        return request->returns_rows ? HTTP_OK : HTTP_NO_CONTENT;
    bool only_merged =
        request->resolution == RESOLUTION_MERGE && written == result_count(call, STATEMENT_MERGED);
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
    return types[request->singular][request->strips_nulls];
}

void rest_respond(struct rest_call *call)
{
    int status = call->request.action == ACTION_READ ? describe_read(call) : describe_write(call);
    const char *type = content_type(&call->request);
    if (type && call->names_profile)
        http_add_header(call->exchange, "Content-Profile", call->request.schema);
    if (call->applied.len)
        http_add_header(call->exchange, "Preference-Applied", call->applied.data);
    http_respond(call->exchange, status, type, rest_result_text(call, STATEMENT_BODY),
                 (size_t)PQgetlength(call->result, 0, STATEMENT_BODY));
}
