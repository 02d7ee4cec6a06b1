/* The generators take orders as JSON Lines on standard input, and answer each with one line. */
#pragma once

#include "base/mem.h"

#include <jansson.h>
#include <stdbool.h>

/* NULL at the end of the input. */
json_t *talk_listen(void);

/* Takes `answer`. */
void talk_answer(json_t *answer);

PRINTF_LIKE(1) _Noreturn void talk_die(const char *format, ...);

/* An absent member is "", 0 or false. */
const char *order_text(const json_t *order, const char *name);
double order_number(const json_t *order, const char *name);
bool order_flag(const json_t *order, const char *name);
