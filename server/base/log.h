/* One line per event on standard error, from any thread. Never pass tokens or row values. */
#pragma once

#include "base/error.h"

enum log_level { LEVEL_DEBUG, LEVEL_INFO, LEVEL_WARNING, LEVEL_ERROR };
enum log_format { LOG_AS_TEXT, LOG_AS_JSON };

void log_configure(enum log_level level, enum log_format format);

PRINTF_LIKE(2) void log_write(enum log_level level, const char *format, ...);

/* Writes "`doing`: message (hint)". */
void log_failure(enum log_level level, const char *doing, const struct error *err);

#define log_info(...) log_write(LEVEL_INFO, __VA_ARGS__)
#define log_warning(...) log_write(LEVEL_WARNING, __VA_ARGS__)
#define log_error(...) log_write(LEVEL_ERROR, __VA_ARGS__)
