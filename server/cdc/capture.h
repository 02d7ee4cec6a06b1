/*
 * Change capture: triggers with LISTEN, the WAL and API writes behind one interface.
 *
 * Capture collects (table, transaction, keys) and wakes its consumer, who opens a transaction and
 * asks for a *cut*: exactly the changes that its snapshot sees and no earlier cut gave. Whatever
 * may have been missed (an outage, a dropped trigger, an overflow) comes as CHANGE_EVERYTHING.
 *
 * A change takes one of three ways into backlog.h, from which cut.c takes it:
 *
 *   triggers  sql/trigger.sql writes an announcement.h, heard by channel.h or read by spill.h
 *   the WAL   wal/stream.h receives it, and wal/keys.h finds its keys
 *   the API   api_writes.c adds it, and echo.h drops the second report
 *
 * capture.c keeps those ways open. On a thread, surveyor.h follows the schema and has provision/
 * install what is missing. The result is a coverage.h: which table is heard in which way.
 */
#pragma once

#include "base/settings.h"
#include "cdc/lookout.h"
#include "db/pool.h"
#include "query/reach.h"
#include "schema/catalog.h"

struct capture;

enum capture_mode { CAPTURE_TRIGGER, CAPTURE_WAL, CAPTURE_API };

/* "trigger", "wal" or "api". */
const char *capture_mode_name(enum capture_mode mode);

/* An update that changes a key names the old key and the new one. */
enum change_kind { CHANGE_INSERT, CHANGE_UPDATE, CHANGE_DELETE, CHANGE_EVERYTHING };

enum { ALL_TABLES = 0 };

/* Keys are spelled as query/key.h allows. Anyone can forge them: they may be any UTF-8 text. */
struct change {
    struct change *next;
    Oid table; /* the root of its partitions; ALL_TABLES only with CHANGE_EVERYTHING */
    enum change_kind kind;
    uint64_t transaction;
    int64_t heard_us; /* by clock_us() */
    size_t key_count;
    size_t keys_len;
    char keys[]; /* each ends with a NUL */
};

struct capture_events {
    /* A cut would find, or might find, changes to `table`, which can be ALL_TABLES. */
    void (*wake)(void *context, Oid table);
    /*
     * The schema moved, or this is the first catalog. Capture covers every table that it needs
     * and can cover. Take a reference to keep it.
     */
    void (*catalog_changed)(void *context, struct catalog *catalog);
    /* Answers capture_check_schema(), after `catalog_changed` if there was a change. */
    void (*schema_checked)(void *context);
    /* Changes are known to flow, or no longer. The first catalog comes before the first `live`. */
    void (*status_changed)(void *context, bool live, enum capture_mode mode);
    /* Capture cannot start and waiting will not help: a newer schema, say. */
    void (*gave_up)(void *context, const struct error *err);
};

/* Returns at once, and provisions and connects in the background. */
struct capture *capture_new(struct ev_loop *loop, const struct settings *settings,
                            const struct capture_events *events, void *context);

/*
 * Fails a cut that waits for its watermark, and sends no more events. Call it while the pool lives.
 */
void capture_stop(struct capture *capture);
void capture_free(struct capture *capture);

/* Takes `changes`, a list in which each is released with free(). They are lost if `err` is set. */
typedef void capture_cut_fn(void *context, struct change *changes, const struct error *err);

/*
 * `conn` has just been sent its BEGIN (REPEATABLE READ, READ ONLY) and settings, not yet flushed.
 * One cut at a time; it fails unless capture is live. After a failed cut, the next has
 * CHANGE_EVERYTHING.
 */
void capture_cut(struct capture *capture, struct db_conn *conn, capture_cut_fn *on_cut,
                 void *context);

struct lookout *capture_lookout(struct capture *capture);

/* Looks at the schema now, not at the next poll: a read failed in a way that suggests a change. */
void capture_check_schema(struct capture *capture);

/* Covers the table too, and then gives a catalog that knows of the read. Repeats do nothing. */
void capture_learn(struct capture *capture, struct hidden_read read);

/*
 * False for a table whose writes go unseen although the mode should see them: poll what reads it.
 */
bool capture_covers(const struct capture *capture, Oid table);

/* A write through the API. */
struct api_write {
    const struct table *table;
    enum change_kind kind; /* CHANGE_EVERYTHING when its keys are not known */
    uint64_t transaction;  /* pg_current_xact_id() */
    const char *const *keys;
    size_t key_count;
};

/* Call before COMMIT is sent. At application level it sends `conn` word for the other instances. */
void capture_write_pending(struct capture *capture, struct db_conn *conn,
                           const struct api_write *write);

/* Call after the commit: delivers the write here without waiting for its echo. */
void capture_write_committed(struct capture *capture, const struct api_write *write);
