/* The realtime engine: it owns capture, keeps every view current, and tells sessions. */
#pragma once

#include "base/buf.h"
#include "cdc/capture.h"

struct hub;

struct hub_status {
    bool live; /* changes flow, and rounds have caught up with them */
    enum capture_mode mode;
};

struct hub_events {
    void (*status_changed)(void *context, struct hub_status status);
    void (*gave_up)(void *context, const struct error *err);
};

struct hub *hub_new(struct ev_loop *loop, const struct settings *settings, struct db_pool *pool,
                    const struct hub_events *events, void *context);

/* To shut down: free the sessions, stop the hub, free the pool, then free the hub. */
void hub_stop(struct hub *hub);
void hub_free(struct hub *hub);

struct hub_status hub_status(const struct hub *hub);

/* NULL until the database has been reached. Take a reference to keep it past this loop turn. */
struct catalog *hub_catalog(const struct hub *hub);

/* A statement failed in a way that suggests that the catalog is out of date. */
void hub_check_schema(struct hub *hub);

struct capture *hub_capture(const struct hub *hub);

/*
 * Appends a JSON array of {"table","role","subscribers","rows","cost_us","routed"} for the views
 * whose latest read cost most. It holds no claims, filter values or rows.
 */
void hub_describe_slowest_views(const struct hub *hub, struct buf *json);
