#include "base/file.h"

#include "base/text.h"
#include "base/url.h"

#include <errno.h>
#include <stdio.h>

enum { MAX_FILE_BYTES = 1 << 20 };

/* Returns errno's value. Reads one byte past the limit, so that the caller sees an excess. */
static int read_capped(const char *path, struct buf *text)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return errno;
    size_t len = fread(buf_reserve(text, MAX_FILE_BYTES + 1), 1, MAX_FILE_BYTES + 1, file);
    int failure = ferror(file) ? errno : 0;
    (void)fclose(file);
    buf_truncate(text, len);
    return failure;
}

bool file_read_text(const char *path, const char *source, struct buf *text, struct error *err)
{
    int failure = read_capped(path, text);
    if (failure)
        return error_set(err, ERR_BAD_SETTING, "check the path and its permissions",
                         "%s: cannot read %s: %s", source, url_redact(path).text,
                         strerror(failure));
    if (text->len > MAX_FILE_BYTES)
        return error_set(err, ERR_BAD_SETTING, "check the path", "%s: %s is larger than 1MB",
                         source, path);
    if (strlen(text->data) != text->len)
        return error_set(err, ERR_BAD_SETTING, "save it as UTF-8", "%s: %s is not UTF-8 text",
                         source, path);
    if (text_starts_with(text->data, BYTE_ORDER_MARK))
        buf_drop_front(text, strlen(BYTE_ORDER_MARK));
    return true;
}
