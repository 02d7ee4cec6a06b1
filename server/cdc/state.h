/* What capture.c, which keeps the link up, shares with cut.c and api_writes.c. */
#pragma once

#include "cdc/channel.h"
#include "cdc/surveyor.h"
#include "cdc/wal/keys.h"
#include "cdc/wal/stream.h"

/* The link climbs these in order, and any failure takes it back to the first. */
enum link_state {
    LINK_DOWN,
    LINK_CONNECTING,
    LINK_PROBING,     /* provisioning, then a notification from the surveyor's connection */
    LINK_STARTING,    /* the channel's first watermark */
    LINK_OPENING_WAL, /* in wal mode */
    LINK_CATCHING_UP, /* which open transactions wrote while nobody listened */
    LINK_LIVE,
};

struct cut {
    capture_cut_fn *on_cut; /* NULL when none is under way */
    void *context;
    struct buf snapshot;
    uint64_t wal_position; /* which the stream must reach */
    int64_t snapshot_us;
    bool awaits_snapshot, awaits_mark, failed;
    struct error failure;
};

struct capture {
    struct ev_loop *loop;
    const struct settings *settings;
    const struct capture_events *events;
    void *context;
    int instance_id;

    struct surveyor *surveyor;
    struct coverage *coverage; /* NULL until the first survey */
    struct channel *channel;
    struct lookout lookout;
    struct wal_stream *wal;
    struct wal_keys wal_keys;

    enum link_state state;
    enum capture_mode mode; /* of the link, from LINK_STARTING on */
    ev_timer timer;         /* until the next attempt, or until a probe or a cut is overdue */
    bool probe_sent, probe_heard, was_live, stopped;
    int failures;
    struct error last_failure;

    struct backlog backlog;
    struct key_list keys; /* scratch */
    struct cut cut;
};

/* Sets `timer`; 0 stops it. */
void capture_set_timer(struct capture *capture, double after_s);

/* Ends the cut under way, if it has all that it waits for. */
void cut_proceed(struct capture *capture);
void cut_follow_wal(struct capture *capture);
void cut_fail(struct capture *capture, const struct error *err);
