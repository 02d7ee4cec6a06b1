#include "base/error.h"

#include "base/buf.h"

const struct error_kind error_kinds[ERROR_CODE_COUNT] = {
#define X(name, ...) [ERR_##name] = {__VA_ARGS__},
    ERROR_CODES(X)
#undef X
};

static void copy_whole_characters(char *to, size_t size, const char *text)
{
    size_t len = strnlen(text, size - 1);
    while (len > 0 && ((unsigned char)text[len] & 0xC0) == 0x80)
        len--;
    memcpy(to, text, len);
    to[len] = '\0';
}

bool error_fill(struct error *err, enum error_code code, const char *hint, const char *format, ...)
{
    struct buf message = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&message, format, arguments);
    va_end(arguments);

    struct error filled = {.code = code};
    copy_whole_characters(filled.message, sizeof filled.message, buf_str(&message));
    copy_whole_characters(filled.hint, sizeof filled.hint, hint ? hint : "");
    buf_fini(&message);
    *err = filled;
    return false;
}

void error_set_detail(struct error *err, const char *detail)
{
    copy_whole_characters(err->detail, sizeof err->detail, detail);
}
