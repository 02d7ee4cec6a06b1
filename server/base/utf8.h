/* Text from outside is checked here before it goes into JSON or to PostgreSQL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool utf8_is_valid(const char *text, size_t len);
