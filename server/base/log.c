#include "base/log.h"

#include "base/json_writer.h"

#include <stdio.h>
#include <time.h>

static const char *const level_names[] = {"debug", "info", "warning", "error"};
static enum log_level least_level = LEVEL_INFO;
static enum log_format line_format = LOG_AS_TEXT;

void log_configure(enum log_level level, enum log_format format)
{
    least_level = level;
    line_format = format;
}

static void add_time(struct buf *line)
{
    struct timespec now;
    struct tm utc;
    char seconds[32];
    clock_gettime(CLOCK_REALTIME, &now);
    (void)strftime(seconds, sizeof seconds, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    buf_printf(line, "%s.%03ldZ", seconds, now.tv_nsec / 1000000);
}

static void add_as_text(struct buf *line, enum log_level level, const char *message)
{
    add_time(line);
    buf_printf(line, " %s: ", level_names[level]);
    /* A name with a line break or an escape sequence in it must not forge a line. */
    for (; *message; message++)
        buf_add(line, (unsigned char)*message < ' ' ? " " : message, 1);
}

static void add_as_json(struct buf *line, enum log_level level, const char *message)
{
    struct buf time = {0};
    add_time(&time);

    json_begin_object(line, NULL);
    json_put_text(line, "time", time.data);
    json_put_text(line, "level", level_names[level]);
    json_put_text(line, "message", message);
    json_end_object(line);
    buf_fini(&time);
}

void log_write(enum log_level level, const char *format, ...)
{
    if (level < least_level)
        return;
    struct buf message = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&message, format, arguments);
    va_end(arguments);

    struct buf line = {0};
    (line_format == LOG_AS_JSON ? add_as_json : add_as_text)(&line, level, buf_str(&message));
    buf_add_char(&line, '\n');
    (void)fwrite(line.data, 1, line.len, stderr);
    buf_fini(&line);
    buf_fini(&message);
}

void log_failure(enum log_level level, const char *doing, const struct error *err)
{
    if (*err->hint)
        log_write(level, "%s: %s (%s)", doing, err->message, err->hint);
    else
        log_write(level, "%s: %s", doing, err->message);
}
