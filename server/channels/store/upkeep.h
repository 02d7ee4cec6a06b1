/*
 * Keeps the database ready for messages from SQL. Each visit installs what is missing, tells the
 * trigger that someone is still reading, and deletes what has had its time.
 */
#pragma once

#include "base/settings.h"
#include "channels/connector.h"

/* The queue's rows are kept at least this long after their commit. */
enum { QUEUE_KEPT_SECONDS = 30 };

/* Set the members up to `on_done`, and zero the rest. */
struct upkeep {
    struct connector *connector;
    const struct settings *settings;
    /* After a failure, a transaction may still be open. */
    void (*on_done)(struct upkeep *upkeep, const struct error *err);

    /* What the latest visit found. */
    bool is_installed;
    bool has_gap;     /* messages may have passed the queue by since the visit before */
    bool has_backlog; /* more have expired than one visit deletes */

    /* Private. */
    bool may_read, may_delete;
    char *installation;
    char *old_snapshot;
    ev_tstamp old_snapshot_at;
};

/* The connection must be idle. */
void upkeep_visit(struct upkeep *upkeep);
void upkeep_fini(struct upkeep *upkeep);
