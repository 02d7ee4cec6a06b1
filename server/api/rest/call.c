#include "api/rest/call.h"

bool rest_fail(struct rest_call *call, enum error_code code, const char *postgrest_code,
               const char *hint, const char *format, ...)
{
    struct buf message = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&message, format, arguments);
    va_end(arguments);

    error_fill(&call->err, code, hint, "%s", buf_str(&message));
    buf_fini(&message);
    call->statement.query.postgrest_code = postgrest_code;
    return false;
}
