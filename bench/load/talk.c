#include "talk.h"

#include <stdarg.h>

json_t *talk_listen(void)
{
    char *line = NULL;
    size_t cap = 0;
    json_t *order = getline(&line, &cap, stdin) > 0 ? json_loads(line, 0, NULL) : NULL;
    free(line);
    return order;
}

void talk_answer(json_t *answer)
{
    json_dumpf(answer, stdout, JSON_COMPACT | JSON_REAL_PRECISION(7));
    putchar('\n');
    fflush(stdout);
    json_decref(answer);
}

void talk_die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(EXIT_FAILURE);
}

const char *order_text(const json_t *order, const char *name)
{
    const char *text = json_string_value(json_object_get(order, name));
    return text ? text : "";
}

double order_number(const json_t *order, const char *name)
{
    return json_number_value(json_object_get(order, name));
}

bool order_flag(const json_t *order, const char *name)
{
    return json_is_true(json_object_get(order, name));
}
