#include "db/local_settings.h"

#include "base/json_span.h"

#include <ctype.h>
#include <strings.h>

/* Each takes two of a statement's parameters. */
enum { MAX_CLAIMS = 200 };

void local_settings_add(struct buf *list, const char *name, const char *value)
{
    buf_add(list, name, strlen(name) + 1);
    buf_add(list, value, strlen(value) + 1);
}

bool local_settings_next(const struct buf *list, struct local_setting *setting)
{
    size_t at =
        setting->name ? (size_t)(setting->value - list->data) + strlen(setting->value) + 1 : 0;
    if (at == list->len)
        return false;
    setting->name = list->data + at;
    setting->value = setting->name + strlen(setting->name) + 1;
    return true;
}

const char *local_settings_find(const struct buf *list, const char *name)
{
    const char *value = NULL;
    for (struct local_setting setting = {0}; local_settings_next(list, &setting);)
        if (strcasecmp(setting.name, name) == 0)
            value = setting.value;
    return value;
}

/* PostgreSQL takes only identifiers between the dots of a setting's name. */
static bool can_name_setting(const char *claim)
{
    for (const char *c = claim; *c; c++)
        if (!isalnum((unsigned char)*c) && *c != '_')
            return false;
    return *claim && !isdigit((unsigned char)*claim);
}

/* A value is spelled as `->>` spells it. */
void local_settings_add_claims(struct buf *list, const char *claims)
{
    struct buf name = {0}, text = {0};
    buf_add_str(&name, ONE_CLAIM_PREFIX);
    size_t prefix_len = name.len, count = 0;

    struct json_cursor members = json_span_enter(json_span_of(claims + strspn(claims, " \t\r\n")));
    for (struct json_span key, value;
         count < MAX_CLAIMS && json_cursor_next_member(&members, &key, &value);) {
        buf_truncate(&name, prefix_len);
        buf_truncate(&text, 0);
        if (!json_span_decode(&name, key) || !can_name_setting(name.data + prefix_len))
            continue;
        if (*value.at == '"' && !json_span_decode(&text, value))
            continue;
        if (*value.at != '"' && !json_span_is_null(value))
            buf_add(&text, value.at, value.len);
        local_settings_add(list, name.data, buf_str(&text));
        count++;
    }
    buf_fini(&name);
    buf_fini(&text);
}
