/* Numbers, flags and texts on their way into a statement, and out of its result. */
#pragma once

#include "base/mem.h"

#include <libpq-fe.h>
#include <stdbool.h>
#include <stdint.h>

/* Spells a parameter list: db_query(conn, sql, PARAMS(name, oid), err). */
#define PARAMS(...) \
    (int)COUNT_OF(((const char *[]){__VA_ARGS__})), ((const char *const[]){__VA_ARGS__})
#define NO_PARAMS 0, NULL

struct number_text {
    char text[24];
};

/* For parameters: number_text(n).text lasts to the end of the statement. */
struct number_text number_text(int64_t number);

int64_t db_number(const PGresult *result, int row, int column);
Oid db_oid(const PGresult *result, int row, int column);
bool db_flag(const PGresult *result, int row, int column);

/* NULL for NULL. */
const char *db_text(const PGresult *result, int row, int column);

/* Clears `result`, and says whether there was one. */
bool db_ok(PGresult *result);
