#include "api/live/subscribe_options.h"

bool subscribe_options_parse(struct update_options *options, const json_t *message, long max_rows,
                             struct error *err)
{
    *options = (struct update_options){
        .compress = json_is_true(json_object_get(message, "compress")),
        .columns = json_is_true(json_object_get(message, "columns")),
    };
    if (message_lacks(message, "resume"))
        return true;

    const json_t *resume = json_object_get(message, "resume");
    const json_t *stated = json_object_get(resume, "count");
    const char *digest = message_text(resume, "digest");
    const char *rows = message_text(resume, "rows");
    size_t rows_len = rows ? strlen(rows) : 0;
    double count = json_is_number(stated) ? json_number_value(stated) : -1;
    if (rows)
        count = rows_len % ROW_DIGEST_CHARS ? -1 : (double)rows_len / ROW_DIGEST_CHARS;
    if (!digest || strlen(digest) != RESULT_DIGEST_CHARS || count < 0)
        return error_set(err, ERR_BAD_MESSAGE, "leave \"resume\" out to get the whole result",
                         "\"resume\" needs a \"digest\" of %d characters, and a \"count\" or "
                         "\"rows\" with %d characters for each row",
                         RESULT_DIGEST_CHARS, ROW_DIGEST_CHARS);

    if (count >= 1 && count <= (double)max_rows)
        options->resume = resume_new(digest, (size_t)count, rows);
    return true;
}
