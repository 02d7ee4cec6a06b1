/*
 * A sink is where a feed's events go: a file, a pipe, a webhook, Kafka, NATS or PostgreSQL.
 *
 * The feed hands a sink whole lines of events with `write`, and calls `sync` before it stores its
 * position. Every sink keeps these rules, which tests/e2e/feed_sinks.test.js checks for all of
 * them:
 *
 * 1. When `sync` succeeds, the destination has acknowledged everything that was written.
 * 2. A sink never passes over an event. It delivers it, waits, or fails. Only the user can have
 *    one left out, by naming it.
 * 3. It holds a bounded amount. Past that `write` blocks, and the backlog stays in PostgreSQL.
 *
 * A sink fails with ERR_UNAVAILABLE if the trouble may pass. The feed then closes it, opens a new
 * one and starts again from the stored position. That repeats events, unless the sink can tell how
 * far the destination has got (`held`), or the destination passes over repeats.
 */
#pragma once

#include "base/settings.h"
#include "base/vec.h"
#include "feed/record.h"
#include "feed/status.h"

#include <signal.h>

enum { ROW_ID_DIGITS = 16 };

struct sink_table {
    uint32_t oid;
    const char *schema, *name;
};

/* What a sink is told about its feed. The texts outlive the sink. */
struct sink_request {
    const char *target; /* a URL or a path; NULL for standard output */
    const char *feed;
    const char *holder;     /* this run's mark in rowcast.consumers */
    struct position stored; /* none for a new consumer */
    const struct sink_table *tables;
    size_t table_count;
    struct text_list skipped_rows; /* what --skip-row names */

    const struct settings *settings;
    struct feed_status *status;
    const volatile sig_atomic_t *stopping;
    int lock_socket; /* of the session that holds the feed's name */
};

struct sink {
    const struct sink_kind *kind;
    struct sink_request request;
    struct arena arena;
    struct buf logged; /* the reason for the latest retry */

    /* `open` sets these. */
    const char *name;     /* for messages, so without credentials */
    bool never_stalls;    /* writing does not wait for another program */
    struct position held; /* the destination has everything up to here; none if it cannot tell */
    struct buf held_snapshot; /* if that is in a snapshot: the progress, as a commit spells it */
};

struct sink_kind {
    size_t size; /* of the struct that begins with struct sink */

    bool (*open)(struct sink *sink, struct error *err);

    /* An idle feed calls it with no text several times a second, so that failures show. */
    bool (*write)(struct sink *sink, const char *text, size_t len, struct error *err);

    /* May be NULL if `write` waits for the acknowledgement itself. */
    bool (*sync)(struct sink *sink, struct error *err);

    /*
     * For a destination that cannot tell `held`, but can be asked for the newest event that it has
     * from the stored position's journal. Earlier ones may be missing there. May be NULL.
     */
    bool (*find_newest)(struct sink *sink, struct position *newest, struct error *err);

    /* Also after a failed `open`. It drops what is not acknowledged. */
    void (*close)(struct sink *sink);
};

extern const struct sink_kind file_sink, pipe_sink, webhook_sink, kafka_sink, nats_sink,
    postgres_sink;

MUST_CHECK struct sink *sink_open(const struct sink_kind *kind, const struct sink_request *request,
                                  struct error *err);
void sink_close(struct sink *sink); /* accepts NULL */

/* The kind's `write`, after taking the rows that the user has named out of `text`. */
MUST_CHECK bool sink_write(struct sink *sink, struct buf *text, struct error *err);

/* The rest is for the sinks themselves. */

/* How long a sink may wait between two calls of sink_check_lock(). */
enum { SINK_WAIT_MS = 100 };

/*
 * Fails once the feed has lost its name. A standby may have taken over, and what this process
 * still holds would then arrive after newer events.
 */
MUST_CHECK bool sink_check_lock(const struct sink *sink, struct error *err);

/* Counts a failed attempt, and logs the reason unless it is the same as last time. */
void sink_note_retry(struct sink *sink, const char *reason);

/* Ends a run of retries, if there is one. */
void sink_note_delivery(struct sink *sink);

/* The parts of `scheme://[user@]SERVERS/PREFIX`. They live in the sink's arena. */
struct broker_url {
    const char *servers; /* all before the prefix, the scheme included */
    const char *hosts;   /* the same without scheme and credentials */
    const char *prefix;
};

MUST_CHECK bool sink_parse_broker_url(struct sink *sink, struct broker_url *url, struct error *err);

/* Takes the first line off `*text`, which must hold whole lines. */
struct json_span sink_take_line(struct json_span *text);

/* The table's record_table_key(), by which sinks keep topics. */
void sink_table_key_of(struct buf *key, const struct sink_table *table);

/* Whether the event is a row's change or a truncate, which are what brokers carry. */
static inline bool sink_is_change(const struct record *record)
{
    return record->op >= OP_READ && record->op <= OP_TRUNCATE;
}

/*
 * Fails for good, naming the event's table and key, and `remedy`. The hint also says how to go on
 * without it: for a row of a snapshot, and with `can_skip`, which says that all events before it
 * are acknowledged.
 */
bool sink_refuse_event(const struct sink *sink, struct json_span line, const char *reason,
                       const char *remedy, bool can_skip, struct error *err);
