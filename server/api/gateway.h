/*
 * Everything that clients and operators can reach: which path leads to which handler.
 *
 * net/ turns connections into whole requests and whole messages, and the gateway hands them to:
 *
 *   live/         /live/v1, where an update from realtime/ becomes a message
 *   supabase/     Supabase Realtime's protocol
 *   rest/         /rest/v1
 *   monitoring.h  health and metrics
 *   admin.h       status and inspector/
 *   web_root.h    static files
 *
 * cors.h says first whether a page may ask at all. The first three learn from auth/ who is asking.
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

/* Call when the engine's status has changed. */
void gateway_tell_status(struct gateway *gateway);

/* Breaks the loop once the clients have left. */
void gateway_drain(struct gateway *gateway);
