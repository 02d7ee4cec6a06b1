#include "query/context.h"

#include <strings.h>

#define METHOD "request.method"
#define PATH "request.path"
#define HEADERS "request.headers"
#define COOKIES "request.cookies"

bool context_reads_request(const struct inputs *inputs)
{
    return inputs_have_setting(inputs, METHOD) || inputs_have_setting(inputs, PATH) ||
           inputs_have_setting(inputs, HEADERS) || inputs_have_setting(inputs, COOKIES);
}

static void add_text(struct buf *settings, const struct inputs *inputs, const char *name,
                     const char *text)
{
    if (inputs_have_setting(inputs, name))
        local_settings_add(settings, name, text);
}

static void add_object(struct buf *settings, const struct inputs *inputs, const char *name,
                       const char *json)
{
    if (!inputs_have_setting(inputs, name))
        return;
    struct buf narrowed = {0};
    inputs_narrow(inputs, name, json, &narrowed);
    local_settings_add(settings, name, narrowed.data);
    buf_fini(&narrowed);
}

static bool reads_one_claim(const struct inputs *inputs)
{
    for (const struct input *input = inputs->settings; input; input = input->next)
        if (strncasecmp(input->name, ONE_CLAIM_PREFIX, strlen(ONE_CLAIM_PREFIX)) == 0)
            return true;
    return inputs->all;
}

static void add_claims(struct buf *settings, const struct inputs *inputs, const char *claims)
{
    struct buf all = {0};
    local_settings_add_claims(&all, claims);
    for (struct local_setting claim = {0}; local_settings_next(&all, &claim);)
        add_text(settings, inputs, claim.name, claim.value);
    buf_fini(&all);
}

void context_add_settings(struct buf *settings, const struct inputs *inputs,
                          const struct request_context *request, const char *claims)
{
    if (reads_one_claim(inputs))
        add_claims(settings, inputs, claims);
    if (!request)
        return;

    add_text(settings, inputs, METHOD, request->method);
    add_text(settings, inputs, PATH, request->path);
    add_object(settings, inputs, HEADERS, request->headers);
    add_object(settings, inputs, COOKIES, request->cookies);
}
