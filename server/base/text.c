#include "base/text.h"

bool text_to_number(const char *text, long *number)
{
    size_t len = text_count_digits(text);
    if (!len || len > MAX_NUMBER_DIGITS || text[len])
        return false;
    *number = strtol(text, NULL, 10);
    return true;
}

char *text_trim(char *text)
{
    static const char space[] = " \t\r\n";
    size_t len = strlen(text);
    while (len > 0 && strchr(space, text[len - 1]))
        text[--len] = '\0';
    return text + strspn(text, space);
}
