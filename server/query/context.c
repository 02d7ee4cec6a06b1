#include "query/context.h"

#include "base/json_span.h"
#include "base/json_writer.h"

#include <ctype.h>

static void put_text(struct buf *out, const struct inputs *inputs, const char *setting,
                     const char *text)
{
    if (inputs_have_setting(inputs, setting))
        json_put_text(out, setting, text);
}

static void put_object(struct buf *out, const struct inputs *inputs, const char *setting,
                       const char *json)
{
    if (!inputs_have_setting(inputs, setting))
        return;
    json_put_name(out, setting);
    inputs_narrow(inputs, setting, json, out);
}

/* PostgreSQL takes only identifiers between the dots of a setting's name. */
static bool can_name_setting(const char *claim)
{
    for (const char *c = claim; *c; c++)
        if (!isalnum((unsigned char)*c) && *c != '_')
            return false;
    return *claim && !isdigit((unsigned char)*claim);
}

static void put_claims(struct buf *out, const struct inputs *inputs, const char *claims)
{
    struct buf setting = {0};
    buf_add_str(&setting, ONE_CLAIM_PREFIX);
    size_t prefix_len = setting.len;

    struct json_cursor members = json_span_enter(json_span_of(claims + strspn(claims, " \t\r\n")));
    for (struct json_span name, value; json_cursor_next_member(&members, &name, &value);) {
        buf_truncate(&setting, prefix_len);
        if (json_span_decode(&setting, name) && can_name_setting(setting.data + prefix_len) &&
            inputs_have_setting(inputs, setting.data))
            json_put_raw_len(out, setting.data, value.at, value.len);
    }
    buf_fini(&setting);
}

void context_put_settings(struct buf *out, const struct inputs *inputs,
                          const struct request_context *request, const char *claims)
{
    put_claims(out, inputs, claims);
    if (!request)
        return;
    put_text(out, inputs, "request.method", request->method);
    put_text(out, inputs, "request.path", request->path);
    put_object(out, inputs, "request.headers", request->headers);
    put_object(out, inputs, "request.cookies", request->cookies);
}
