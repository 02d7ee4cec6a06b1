/* Reads PostgREST's request headers: Prefer, Accept, Content-Type, Range and the profiles. */
#include "api/rest/call.h"
#include "base/text.h"
#include "base/utf8.h"

#include <fnmatch.h>
#include <limits.h>
#include <strings.h>

static struct arena *scratch(struct rest_call *call)
{
    return &call->statement.query.arena;
}

/* A header in lower case without spaces or quotes, to be cut up with strsep(); NULL if absent. */
static char *copy_header(struct rest_call *call, const char *name)
{
    const char *value = http_header(call->exchange, name);
    if (!value)
        return NULL;
    char *copy = arena_alloc(scratch(call), strlen(value) + 1);
    for (char *out = copy; *value; value++)
        if (!strchr(" \t\"", *value))
            *out++ = (char)(*value >= 'A' && *value <= 'Z' ? *value - 'A' + 'a' : *value);
    return *copy ? copy : NULL;
}

static bool is(const char *text, const char *expected)
{
    return strcmp(text, expected) == 0;
}

static bool read_call_method(struct rest_call *call, const char *method)
{
    call->request.action = is(method, "POST") ? ACTION_CALL : ACTION_READ;
    call->request.returns_rows = !is(method, "HEAD");
    if (is(method, "GET") || is(method, "HEAD") || is(method, "POST"))
        return true;
    http_add_header(call->exchange, "Allow", "GET, HEAD, POST");
    return rest_fail(call, ERR_UNSUPPORTED, "PGRST101", "use GET, HEAD or POST",
                     "a function cannot be called with %s", method);
}

static bool read_method(struct rest_call *call)
{
    static const struct {
        const char *name;
        enum action action;
    } methods[] = {
        {"GET", ACTION_READ},   {"HEAD", ACTION_READ},    {"POST", ACTION_INSERT},
        {"PUT", ACTION_INSERT}, {"PATCH", ACTION_UPDATE}, {"DELETE", ACTION_DELETE},
    };
    const char *method = http_request(call->exchange)->method;
    if (request_is_call(&call->request))
        return read_call_method(call, method);

    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (is(method, methods[i].name)) {
            call->request.action = methods[i].action;
            call->request.returns_rows = is(method, "GET");
            call->request.is_put = is(method, "PUT");
            call->request.resolution = call->request.is_put ? RESOLUTION_MERGE : RESOLUTION_FAIL;
            return true;
        }
    }
    http_add_header(call->exchange, "Allow", "GET, HEAD, POST, PUT, PATCH, DELETE");
    return rest_fail(call, ERR_UNSUPPORTED, "PGRST117", "use one of those in the Allow header",
                     "the method %s is not supported", method);
}

static bool check_path(struct rest_call *call, const char *table)
{
    if (!*table)
        return rest_fail(call, ERR_UNSUPPORTED, NULL, "name a table: /rest/v1/TABLE",
                         "the OpenAPI description is not supported");
    return true;
}

static bool read_profile(struct rest_call *call)
{
    bool reads = call->request.action == ACTION_READ;
    const char *schema = http_header(call->exchange, reads ? "accept-profile" : "content-profile");
    call->names_profile = schema != NULL;
    call->request.schema = schema ? schema : "public";
    if (is(call->request.schema, "public"))
        return true;
    for (size_t i = 0; i < call->catalog->table_count; i++)
        if (call->catalog->tables[i].listed && is(call->catalog->tables[i].schema, schema))
            return true;
    for (size_t i = 0; i < call->catalog->function_count; i++)
        if (call->catalog->functions[i].listed && is(call->catalog->functions[i].schema, schema))
            return true;
    return rest_fail(call, ERR_UNKNOWN_TABLE, "PGRST106",
                     "ROWCAST_TABLES and ROWCAST_FUNCTIONS list what clients may use",
                     "nothing in the schema \"%s\" is open to clients", schema);
}

static bool read_accept(struct rest_call *call)
{
    char *choices = copy_header(call, "accept");
    if (!choices)
        return true;
    while (choices) {
        char *options = strsep(&choices, ",");
        const char *type = strsep(&options, ";");
        bool object = text_starts_with(type, "application/vnd.pgrst.object");
        bool own = object || text_starts_with(type, "application/vnd.pgrst.array");
        call->request.as_csv = is(type, "text/csv");
        if (own || call->request.as_csv || is(type, "application/json") ||
            is(type, "application/*") || is(type, "*/*")) {
            call->request.singular = object;
            call->request.strips_nulls = own && options && strstr(options, "nulls=stripped");
            return true;
        }
    }
    return rest_fail(call, ERR_UNSUPPORTED, "PGRST107", "accept application/json or text/csv",
                     "none of these media types is supported: %s",
                     http_header(call->exchange, "accept"));
}

static bool read_media(struct rest_call *call, const char *body)
{
    static const char *const types[] = {
        [MEDIA_JSON] = "application/json",
        [MEDIA_CSV] = "text/csv",
        [MEDIA_FORM] = "application/x-www-form-urlencoded",
        [MEDIA_TEXT] = "text/plain",
        [MEDIA_XML] = "text/xml",
        [MEDIA_BYTES] = "application/octet-stream",
    };
    char *options = copy_header(call, "content-type");
    const char *type = options ? strsep(&options, ";") : types[MEDIA_JSON];
    enum media last = call->request.action == ACTION_CALL ? MEDIA_BYTES : MEDIA_FORM;
    for (enum media media = MEDIA_JSON; media <= last; media++) {
        call->request.media = media;
        /* `curl -d` calls any body a form. */
        if (is(type, types[media]) && !(media == MEDIA_FORM && (*body == '{' || *body == '[')))
            return true;
    }
    return rest_fail(call, ERR_BAD_MESSAGE, "PGRST107", "send Content-Type: application/json",
                     "the Content-Type %s is not supported for this body", type);
}

static bool read_body(struct rest_call *call)
{
    const struct http_request *http = http_request(call->exchange);
    struct request *request = &call->request;
    if (request->action == ACTION_READ || request->action == ACTION_DELETE)
        return true;
    if (!read_media(call, http->body))
        return false;

    request->body = http->body;
    request->body_len = http->body_len;
    if (request->media == MEDIA_BYTES)
        return true;
    if (strlen(http->body) != http->body_len)
        return rest_fail(call, ERR_BAD_MESSAGE, NULL, "send text in UTF-8",
                         "the body holds a NUL byte");
    if (request->media != MEDIA_TEXT && text_starts_with(http->body, BYTE_ORDER_MARK))
        request->body += strlen(BYTE_ORDER_MARK);
    return true;
}

static bool read_range(struct rest_call *call)
{
    char *last = call->request.action == ACTION_READ ? copy_header(call, "range") : NULL;
    if (!last || text_starts_with(last, "bytes="))
        return true;
    if (text_starts_with(last, "items="))
        last += strlen("items=");
    const char *first = strsep(&last, "-");
    if (!last || !text_to_number(first, &call->request.range_start) ||
        (*last && !text_to_number(last, &call->request.range_end)))
        return rest_fail(call, ERR_BAD_QUERY, "PGRST103", "write it as in Range: 0-24",
                         "the Range header is not a range of rows");
    if (*last)
        call->request.range_end++;
    return true;
}

enum verdict { APPLIED, IRRELEVANT, UNKNOWN, UNSUPPORTED };

static enum verdict prefer_return(struct request *request, const char *value)
{
    if (!is(value, "representation") && !is(value, "headers-only") && !is(value, "minimal"))
        return UNKNOWN;
    if (request->action == ACTION_READ || request->action == ACTION_CALL)
        return IRRELEVANT;
    request->returns_rows = is(value, "representation");
    request->returns_key = is(value, "headers-only") && request->action == ACTION_INSERT;
    return APPLIED;
}

static enum verdict prefer_resolution(struct request *request, const char *value)
{
    if (!is(value, "merge-duplicates") && !is(value, "ignore-duplicates"))
        return UNKNOWN;
    if (request->action != ACTION_INSERT || request->is_put)
        return IRRELEVANT;
    request->resolution = is(value, "merge-duplicates") ? RESOLUTION_MERGE : RESOLUTION_IGNORE;
    return APPLIED;
}

/* The planner's estimate would count rows that policies hide, so every kind of count is exact. */
static enum verdict prefer_count(struct request *request, const char *value)
{
    if (!is(value, "exact") && !is(value, "planned") && !is(value, "estimated"))
        return UNKNOWN;
    request->counts = true;
    return APPLIED;
}

static enum verdict prefer_missing(struct request *request, const char *value)
{
    if (!is(value, "default") && !is(value, "null"))
        return UNKNOWN;
    request->defaults_missing = is(value, "default");
    return request->body && request->action != ACTION_CALL ? APPLIED : IRRELEVANT;
}

/* PostgreSQL would take UTC+167, which moves a policy's current_date by a week. */
static bool is_offset_on_earth(const char *zone)
{
    const char *number = zone + strcspn(zone, "0123456789");
    return !*number ||
           fnmatch("@(?(0)[0-9]|1[0-4])?(:[0-5][0-9]|[ecmp]dt)", number, FNM_EXTMATCH) == 0;
}

/* PostgreSQL checks the name. It is taken as it was sent, to be given back in Preference-Applied.
 */
static enum verdict prefer_timezone(struct rest_call *call, const char *value)
{
    const char *sent = strcasestr(http_header(call->exchange, "prefer"), value);
    if (!*value || !sent || !utf8_is_valid(value, strlen(value)) || !is_offset_on_earth(value))
        return UNSUPPORTED;
    call->timezone = arena_strndup(scratch(call), sent, strlen(value));
    return APPLIED;
}

static enum verdict prefer(struct rest_call *call, const char *name, const char *value)
{
    struct request *request = &call->request;
    if (is(name, "return"))
        return prefer_return(request, value);
    if (is(name, "resolution"))
        return prefer_resolution(request, value);
    if (is(name, "count"))
        return prefer_count(request, value);
    if (is(name, "missing"))
        return prefer_missing(request, value);
    if (is(name, "handling"))
        return is(value, "strict") || is(value, "lenient") ? APPLIED : UNKNOWN;
    if (is(name, "max-affected") && request->action == ACTION_READ)
        return IRRELEVANT;
    if (is(name, "max-affected"))
        return text_to_number(value, &request->max_affected) ? APPLIED : UNSUPPORTED;
    if (is(name, "tx")) {
        call->rolls_back = is(value, "rollback");
        return call->rolls_back || is(value, "commit") ? APPLIED : UNSUPPORTED;
    }
    if (is(name, "timezone"))
        return prefer_timezone(call, value);
    return is(name, "params") ? UNSUPPORTED : UNKNOWN;
}

static bool is_applied(struct rest_call *call, const char *name)
{
    return strstr(buf_str(&call->applied), arena_printf(scratch(call), "%s=", name)) != NULL;
}

/* As HTTP has it, a repeated preference is passed over; so is an unknown one, unless strict. */
static bool read_preferences(struct rest_call *call)
{
    char *list = copy_header(call, "prefer");
    bool strict = list && strstr(list, "handling=strict");
    while (list) {
        char *value = strsep(&list, ",;");
        const char *name = strsep(&value, "=");
        if (!*name || is_applied(call, name))
            continue;
        enum verdict verdict = prefer(call, name, value ? value : "");
        if (verdict == UNSUPPORTED || (verdict == UNKNOWN && strict))
            return rest_fail(call, ERR_UNSUPPORTED, "PGRST122", "leave it out of the Prefer header",
                             "the preference %s=%s is not supported", name, value ? value : "");
        if (verdict == APPLIED)
            buf_printf(&call->applied, "%s%s=%s", call->applied.len ? ", " : "", name,
                       is(name, "timezone") ? call->timezone : value);
    }
    return true;
}

bool rest_read_request(struct rest_call *call, const char *table)
{
    const struct http_request *http = http_request(call->exchange);
    call->request = (struct request){
        .table = arena_strdup(scratch(call), table),
        .arguments = http->arguments,
        .argument_count = http->argument_count,
        .range_end = LONG_MAX,
        .max_affected = NO_MAX_AFFECTED,
    };
    return check_path(call, table) && read_method(call) && read_profile(call) &&
           read_accept(call) && read_body(call) && read_range(call) && read_preferences(call);
}
