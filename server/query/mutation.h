/* The INSERT, UPDATE or DELETE inside a REST write. */
#pragma once

#include "query/payload.h"
#include "query/sql.h"

struct mutation {
    const struct request *request;
    const struct table *table;
    struct payload payload;
    struct column_list conflict; /* empty unless it is an upsert */
    bool returns_keys;           /* and they are those of all the rows that it changes */
    bool returns_location;       /* the columns of table_write_key() */
};

/* `query` must be bound. */
MUST_CHECK bool mutation_bind(struct mutation *mutation, struct query *query,
                              const struct request *request);

/* It returns the readable columns if the request wants rows, else its keys and conflict columns. */
void mutation_add(struct sql *sql, const struct mutation *mutation);

/* Whether the returned row t0 was there before the statement. */
void mutation_add_existed(struct sql *sql, const struct mutation *mutation);
