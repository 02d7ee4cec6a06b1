/*
 * Writes events, in groups: a transaction or a snapshot chunk, closed by a commit. This is the one
 * place that knows their envelope, their positions, and which of them the consumer already has.
 * Sources write the members in between.
 */
#pragma once

#include "feed/position.h"
#include "feed/shape.h"

struct group {
    struct position position; /* its index is unused */
    uint64_t transaction_id;  /* 0 for a chunk */
    uint64_t lsn;
    uint64_t time_ms;
};

struct events {
    struct buf *out;
    const char *feed;
    struct position delivered; /* the last commit, or else where the consumer resumed */
    bool has_history;          /* some event came before */
    bool raw;                  /* values may not be UTF-8: see encoding.h */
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

/* Does nothing for a group without events. `members` are more of them, each after a comma. */
void events_commit(struct events *events, uint64_t index, const char *members);

void events_fini(struct events *events);

/* Appends JSON on one line. A json column keeps its line breaks, which can only be white space. */
void events_add_json(struct buf *out, const char *json, size_t len);

/* Adds the member "`image`_text", whose value is the JSON object `texts`, unless that is NULL. */
void events_add_texts(struct buf *out, const char *image, const char *texts, size_t len);

/* Adds `name` to the event's "unavailable" list; `count` starts at 0. */
void events_add_unavailable(struct buf *out, struct json_span name, size_t *count);
