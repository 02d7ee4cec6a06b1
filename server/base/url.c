#include "base/url.h"

#include <ctype.h>
#include <stdio.h>

bool url_decode(char *text)
{
    char *out = text;
    for (const char *c = text; *c; c++, out++) {
        if (c[0] == '%' && isxdigit((unsigned char)c[1]) && isxdigit((unsigned char)c[2])) {
            *out = (char)strtol((char[]){c[1], c[2], '\0'}, NULL, 16);
            c += 2;
            if (!*out)
                return false;
        } else {
            *out = (char)(*c == '+' ? ' ' : *c);
        }
    }
    *out = '\0';
    return true;
}

void url_encode(struct buf *out, const char *text, const char *kept)
{
    for (const char *c = text; *c; c++) {
        if (isalnum((unsigned char)*c) || strchr("-._~", *c) || strchr(kept, *c))
            buf_add_char(out, *c);
        else
            buf_printf(out, "%%%02X", (unsigned char)*c);
    }
}

/* A password may hold any character, so where it ends cannot be told. Only where it may start. */
struct redacted url_redact(const char *text)
{
    size_t len = strlen(text);
    const char *colon = strchr(text, ':');
    if (colon && strchr(colon, '@'))
        len = (size_t)(colon - text) + 1 + strspn(colon + 1, "/");

    static const char *const keywords[] = {"password", "pwd"};
    for (size_t i = 0; i < COUNT_OF(keywords); i++) {
        const char *keyword = strcasestr(text, keywords[i]);
        if (keyword && strchr(keyword, '=') && (size_t)(keyword - text) < len)
            len = (size_t)(keyword - text) + strlen(keywords[i]);
    }

    struct redacted redacted;
    (void)snprintf(redacted.text, sizeof redacted.text, "%.*s%s", (int)len, text,
                   text[len] ? "…" : "");
    return redacted;
}
