/*
 * Everything that clients and operators can reach: which path leads to which handler.
 *
 * transport.h turns connections into whole requests (http.h) and whole messages (socket.h), and
 * the gateway hands them to:
 *
 *   live/       /live/v1, where an update from realtime/session.h becomes a message
 *   supabase/   Supabase Realtime's postgres_changes
 *   rest/       /rest/v1
 *   admin.h     metrics, status and inspector/
 *   web_root.h  static files
 *
 * The first three learn from auth/ who is asking. A message leaves by socket.c, waits in outbox.h,
 * and is written by connection.c.
 */
#pragma once

#include "api/services.h"

struct gateway;

/* Binds the addresses. The services that use the database are needed from gateway_start() on. */
MUST_CHECK struct gateway *gateway_new(struct services *services, struct error *err);
void gateway_start(struct gateway *gateway);

/* Frees every session. Free the gateway after the pool, which ends the requests in flight. */
void gateway_close(struct gateway *gateway);
void gateway_free(struct gateway *gateway);

/* Call when the hub's status has changed. */
void gateway_tell_status(struct gateway *gateway);

/* Breaks the loop once the clients have left. */
void gateway_drain(struct gateway *gateway);
