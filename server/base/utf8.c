#include "base/utf8.h"

#include <jansson.h>

bool utf8_is_valid(const char *text, size_t len)
{
    while (len && (unsigned char)*text < 0x80)
        text++, len--;
    if (!len)
        return true;
    json_t *checked = json_stringn(text, len);
    bool valid = checked != NULL;
    json_decref(checked);
    return valid;
}
