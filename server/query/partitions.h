/*
 * Finding rows by key in a table of many partitions.
 *
 * A plan that suits all values locks every partition and index each time it runs, which is slow and
 * can fill the lock table that the application needs. So statements on such a table are planned for
 * their values, and one that looks up keys also names the keys' values of each partition column.
 * PostgreSQL then opens only the partitions that can hold those rows.
 */
#pragma once

#include "base/buf.h"
#include "schema/catalog.h"

/* Each probe passes over all the values, so a statement's cost grows with the square of its keys.
 */
enum { MAX_PRUNED_KEYS = 250 };

bool table_needs_pruning(const struct table *table);

/* How many parameters the two below use: none unless the table needs pruning. */
int pruning_param_count(const struct table *table);

/* Conditions on the row `alias`, each after an AND. */
void pruning_add_sql(struct buf *sql, const struct table *table, const char *alias,
                     int first_parameter);

/* `keys` are spelled as in key.h. One that is not has no row, and is left out. */
void pruning_write_params(const struct table *table, const char *const *keys, size_t key_count,
                          struct arena *arena, const char **params);
