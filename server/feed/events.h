/*
 * Writes events, in groups: a transaction or a snapshot chunk, closed by a commit. This is the one
 * place that knows their envelope, their positions, and which of them the consumer already has.
 * Sources write the members in between.
 */
#pragma once

#include "base/json_span.h"
#include "base/json_writer.h"
#include "base/vec.h"
#include "feed/position.h"

struct shape_column {
    struct json_span name; /* as a JSON string */
    bool is_key;
    bool is_virtual; /* computed on reading: no trigger sees its value */
};

/* A table's name and columns at one time, ready to be spliced into events. */
struct shape {
    uint64_t digest;    /* equal shapes have equal digests */
    struct buf source;  /* an event's "source" as far as its table, still open */
    char *columns_json; /* as in a schema event */
    VEC(struct shape_column) columns;
    size_t key_count;
    bool has_virtual;
};

void shape_init(struct shape *shape, const char *schema, const char *table,
                const char *columns_json);
void shape_fini(struct shape *shape);

/* NULL if there is none. */
const struct shape_column *shape_find(const struct shape *shape, struct json_span name);

struct group {
    struct position position; /* its index is unused */
    uint64_t transaction_id;  /* 0 for a chunk */
    uint64_t lsn;
    uint64_t time_ms;
};

struct events {
    struct buf *out;
    struct buf feed;           /* its name, in the encoding of `out` */
    struct buf money;          /* JSON from rowcast.feed_money(), or empty */
    struct position delivered; /* the last commit, or else where the consumer resumed */
    bool has_history;          /* some event came before */
    bool open;                 /* a group has events and no commit yet */

    struct group group;
    struct buf group_text; /* "txId":…},"position":"… */
};

/* A change can become a schema event, the delete of a changed key, and its own event. */
enum event_slot { SLOT_SCHEMA, SLOT_OLD_KEY, SLOT_CHANGE, SLOTS_PER_CHANGE };

struct event {
    char op;
    uint64_t change; /* counts through the group */
    enum event_slot slot;
    const struct shape *shape;
    uint64_t *announced; /* the digest of the table's latest schema event */
};

void events_begin(struct events *events, const struct group *group);

/*
 * Writes up to `"key":`, after a schema event if one is due. False if the consumer has the event.
 */
bool event_open(struct events *events, const struct event *event);
void event_close(struct events *events, const struct event *event);

void events_add_truncate(struct events *events, const struct event *event);

/* Does nothing for a group without events. `progress` is a chunk's, or NULL. */
void events_commit(struct events *events, uint64_t index, const char *progress);

void events_fini(struct events *events);

/* Appends JSON on one line. A json column keeps its line breaks, which can only be white space. */
void events_add_json(struct buf *out, const char *json, size_t len);

/* Adds `name` to the event's "unavailable" list; `count` starts at 0. */
void events_add_unavailable(struct buf *out, struct json_span name, size_t *count);
