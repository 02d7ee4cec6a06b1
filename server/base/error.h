/*
 * One way to fail: return false or NULL and fill a struct error, which whoever handles it reports
 * once. The codes are part of the protocol, and this list is their only definition.
 */
#pragma once

#include "base/mem.h"

#include <stdbool.h>

/* X(NAME, wire name, HTTP status, trying again may work, meaning) */
#define ERROR_CODES(X)                                                                            \
    X(BAD_MESSAGE, "bad_message", 400, false,                                                     \
      "The message or body is not what the protocol allows.")                                     \
    X(BAD_QUERY, "bad_query", 400, false, "The query cannot be parsed.")                          \
    X(UNSUPPORTED, "unsupported", 400, false,                                                     \
      "The request uses something that Rowcast does not support.")                                \
    X(UNKNOWN_TABLE, "unknown_table", 404, false, "No such table is open to clients.")            \
    X(UNKNOWN_FUNCTION, "unknown_function", 404, false,                                           \
      "No function of that name and with those arguments is open to clients.")                    \
    X(UNKNOWN_COLUMN, "unknown_column", 400, false, "The table has no such column.")              \
    X(UNKNOWN_RELATIONSHIP, "unknown_relationship", 400, false,                                   \
      "No foreign key leads to the embedded table.")                                              \
    X(AMBIGUOUS_RELATIONSHIP, "ambiguous_relationship", 300, false,                               \
      "Several foreign keys lead to the embedded table.")                                         \
    X(BAD_VALUE, "bad_value", 400, false, "A value or operator does not fit the column's type.")  \
    X(UNAUTHENTICATED, "unauthenticated", 401, false,                                             \
      "There is no token, and anonymous access is off.")                                          \
    X(INVALID_TOKEN, "invalid_token", 401, false,                                                 \
      "The token is malformed, wrongly signed or not meant for this server.")                     \
    X(TOKEN_EXPIRED, "token_expired", 401, false, "The token's `exp` has passed.")                \
    X(ROLE_NOT_ALLOWED, "role_not_allowed", 403, false,                                           \
      "The token names a role that clients may not use.")                                         \
    X(ORIGIN_NOT_ALLOWED, "origin_not_allowed", 403, false,                                       \
      "The page's origin is not on the allow-list.")                                              \
    X(PERMISSION_DENIED, "permission_denied", 403, false,                                         \
      "The role lacks a grant, or a policy refused the write.")                                   \
    X(QUERY_FAILED, "query_failed", 400, false,                                                   \
      "PostgreSQL raised an error, in a policy for example.")                                     \
    X(QUERY_TIMEOUT, "query_timeout", 504, true, "The query ran past the time limit.")            \
    X(TOO_MANY_ROWS, "too_many_rows", 400, false, "The result is over the row limit.")            \
    X(RESULT_TOO_LARGE, "result_too_large", 400, false, "The result is over the byte limit.")     \
    X(MESSAGE_TOO_LARGE, "message_too_large", 413, false,                                         \
      "The message or body is over the size limit.")                                              \
    X(TOO_DEEP, "too_deep", 400, false, "The query is nested past the limit.")                    \
    X(TOO_MANY_SUBSCRIPTIONS, "too_many_subscriptions", 429, false,                               \
      "The socket or the user is at its limit of subscriptions.")                                 \
    X(TOO_MANY_ROOMS, "too_many_rooms", 429, false, "The socket is at its limit of rooms.")       \
    X(PRESENCE_FULL, "presence_full", 429, true, "The room's presence is at its limit.")          \
    X(TOO_MANY_CONNECTIONS, "too_many_connections", 503, true,                                    \
      "The server or the user is at its limit of connections.")                                   \
    X(SERVER_FULL, "server_full", 503, true,                                                      \
      "The server or the user is at its limit of memory for results.")                            \
    X(RATE_LIMITED, "rate_limited", 429, true, "The socket sent messages faster than the limit.") \
    X(AUTH_TIMEOUT, "auth_timeout", 408, true, "The socket did not authenticate in time.")        \
    X(TOO_SLOW, "too_slow", 503, true, "The client did not read what was queued for it.")         \
    X(EVENTS_LOST, "events_lost", 503, true, "Some change events cannot be delivered.")           \
    X(TABLE_LOCKED, "table_locked", 503, true,                                                    \
      "Another transaction holds a lock that the statement needs.")                               \
    X(UNAVAILABLE, "unavailable", 503, true,                                                      \
      "The database, or the source of signing keys, cannot be reached.")                          \
    X(BAD_SETTING, "bad_setting", 500, false, "A setting or a command's argument is wrong.")      \
    X(FEED_GAP, "feed_gap", 500, false,                                                           \
      "The change feed cannot continue without skipping changes.")                                \
    X(FAILED, "failed", 500, false, "Anything else; the message says what.")

enum error_code {
#define X(name, ...) ERR_##name,
    ERROR_CODES(X)
#undef X
        ERROR_CODE_COUNT
};

struct error_kind {
    const char *name;
    int http_status;
    bool retry;
    const char *meaning;
};

extern const struct error_kind error_kinds[ERROR_CODE_COUNT];

/* Texts that do not fit are cut between characters. */
struct error {
    enum error_code code;
    char sqlstate[6]; /* "" unless PostgreSQL raised it */
    char message[512];
    char detail[256]; /* may hold row values: for the client that caused it, never for the log */
    char hint[256];
};

/* Always returns false. `hint` names the remedy and may be NULL. Arguments may point into `err`. */
PRINTF_LIKE(4)
bool error_fill(struct error *err, enum error_code code, const char *hint, const char *format, ...);

/* The same, spelled so that static analysis sees the false. */
#define error_set(...) (error_fill(__VA_ARGS__), error_false())

static inline bool error_false(void)
{
    return false;
}

void error_set_detail(struct error *err, const char *detail);
