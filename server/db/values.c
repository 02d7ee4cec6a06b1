#include "db/values.h"

#include <inttypes.h>
#include <stdio.h>

struct number_text number_text(int64_t number)
{
    struct number_text spelled;
    (void)snprintf(spelled.text, sizeof spelled.text, "%" PRId64, number);
    return spelled;
}

int64_t db_number(const PGresult *result, int row, int column)
{
    return strtoll(PQgetvalue(result, row, column), NULL, 10);
}

Oid db_oid(const PGresult *result, int row, int column)
{
    return (Oid)db_number(result, row, column);
}

bool db_flag(const PGresult *result, int row, int column)
{
    return *PQgetvalue(result, row, column) == 't';
}

const char *db_text(const PGresult *result, int row, int column)
{
    return PQgetisnull(result, row, column) ? NULL : PQgetvalue(result, row, column);
}

bool db_ok(PGresult *result)
{
    bool ok = result != NULL;
    PQclear(result);
    return ok;
}
