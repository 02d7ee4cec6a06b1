#include "base/url.h"

#include <ctype.h>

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
