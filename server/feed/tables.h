/*
 * Which tables a consumer follows, and whether their events still tell everything.
 *
 * Neither source reports what a migration does to rows. So rowcast.consumer_tables remembers how
 * the catalog described each table, and a check compares that with the present. A rewrite is mended
 * by a snapshot. Anything else that may have lost changes is a gap, which lasts until the user
 * answers it.
 */
#pragma once

#include "base/settings.h"
#include "feed/consumer.h"

/*
 * Fills the consumer's tables. One that is named must be usable; a wildcard leaves such ones out.
 */
MUST_CHECK bool tables_resolve(struct consumer *consumer, const struct table_patterns *patterns,
                               struct error *err);

struct tables_plan {
    bool snapshot_new;                  /* tables that the consumer did not follow before */
    bool snapshot_all;                  /* all, from their first row */
    const struct table_patterns *again; /* these, from their first row */
    bool skip_gap;
};

/* Stores the tables, which are captured by now, and loads their snapshot progress. */
MUST_CHECK bool tables_register(struct consumer *consumer, const struct tables_plan *plan,
                                struct error *err);

/*
 * Fails with ERR_FEED_GAP if capture was interrupted. Partitions that moved may be explained by a
 * truncate event that is still to come, so at first their table only becomes `*doubted`: catch up,
 * and check again until that is 0.
 *
 * A table whose rows a migration has rewritten is no gap: its snapshot becomes due again.
 */
MUST_CHECK bool tables_check(struct consumer *consumer, Oid *doubted, struct error *err);

/* Table patterns as SQL arrays: the arguments of rowcast.feed_resolve(). */
struct table_list {
    struct buf schemas, names, options;
};

void table_list_init(struct table_list *list, const struct table_patterns *patterns);
void table_list_fini(struct table_list *list);
